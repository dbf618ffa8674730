package nfs3

import (
	"bytes"
	"testing"
	"time"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/gateway/rpc"
)

func (c *client) callACL(want status, proc uint32, args ...any) *rpc.Reader {
	c.t.Helper()
	r := c.Call(rpc.Procedure{Program: aclProgram, Version: 3, Proc: proc}, encode(args...))
	if got := status(r.Uint32()); got != want {
		c.t.Fatalf("ACL procedure %d with %v gave status %d, want %d", proc, args, got, want)
	}
	readPostOp(r)
	return r
}

// withUser is an ACL on the wire, out of order and with one more entry.
func withUser(tag, perm uint32) words {
	return words{5, 5, 0x20, 0, 0, tag, 1001, perm, 1, 0, 6, 4, 0, 0, 0x10, 0, 4}
}

var noACL = words{0, 0}

func TestACLsAreCheckedAndNeedAGrantToWrite(t *testing.T) {
	c := start(t, time.Minute)
	file := c.create(c.root, "file")
	c.callACL(nfsOK, procSetACL, file, maskACL, withUser(2, 4), noACL)
	owner := c.attr(file)
	want := encode(words{maskACL, 5, 5, 1, owner.uid, 6, 2, 1001, 4, 4, owner.gid, 0, 0x10, 0, 4, 0x20, 0, 0}, noACL)
	check := func() {
		t.Helper()
		if got := c.callACL(nfsOK, procGetACL, file, maskACL).Rest(); !bytes.Equal(got, want) {
			t.Errorf("got %x, want %x", got, want)
		}
	}
	check()
	for _, bad := range []words{withUser(1, 4), withUser(0x10002, 4), withUser(2, 0x10004), {3, 0}} {
		c.callACL(errInval, procSetACL, file, maskACL, bad, noACL)
	}
	c.callACL(errInval, procSetACL, file, maskACL|maskDefault, withUser(2, 7), withUser(0x1002, 7))
	c.callACL(errInval, procGetACL, file, 0x10)
	c.volume.Change(func(e *access.Export) {
		e.Grants = []access.Grant{e.Grants[0]}
		e.Grants[0].ReadOnly = true
	})
	c.callACL(errROFS, procSetACL, file, maskACL, withUser(2, 7), noACL)
	check()
}

func FuzzSetACLArguments(f *testing.F) {
	f.Add(encode(maskACL|maskDefault, withUser(2, 4), withUser(0x1008, 7)))
	f.Fuzz(func(t *testing.T, args []byte) {
		in := rpc.NewReader(args)
		r := &request{in: &in}
		if setACLArgs(r); in.Err() == nil && r.fault == nfsOK && len(r.attrs.ACL) > 0 && len(r.attrs.ACL) < 3 {
			t.Errorf("%v was accepted", r.attrs.ACL)
		}
	})
}

package tree

import (
	"math/rand/v2"
	"testing"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store/acl"
	"stowage.dev/stowage/test/need"
)

// aclWith returns the ACL of a mode, with one more entry and a mask that limits nothing.
func aclWith(mode uint32, entry acl.Entry) acl.ACL {
	list, _ := acl.New(append(acl.FromMode(mode), entry, acl.Entry{Tag: acl.Mask, Perm: acl.All}))
	return list
}

func (f *fixture) acls(path string) ACLs {
	f.t.Helper()
	found, err := f.GetACLs(f.handle(path))
	ok(f.t, err)
	return found
}

func TestOurEvaluationOfACLsAgreesWithTheKernels(t *testing.T) {
	need.Root(t)
	f := newFixture(t)
	n, err := f.resolve(f.put("file", ""))
	ok(t, err)
	defer n.release()
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		list := acl.ACL{
			{Tag: acl.Owner}, {Tag: acl.User, ID: 2}, {Tag: acl.OwningGroup}, {Tag: acl.Group, ID: 2},
			{Tag: acl.Mask}, {Tag: acl.Other},
		}
		for i := range list {
			list[i].Perm = acl.Perm(random.IntN(8))
		}
		attr, err := f.SetAttr(root, n.handle, Changes{Fields: SetACL | SetUID | SetGID, ACL: list, UID: 1, GID: 1})
		ok(t, err)
		c := Caller{UID: 1 + random.Uint32N(3), GID: 1 + random.Uint32N(3), Groups: []uint32{1 + random.Uint32N(3)}}
		for _, asked := range []Permission{MayRead, MayWrite, MayExecute} {
			err := c.run(func() error {
				return unix.Faccessat2(n.fd, "", uint32(asked), unix.AT_EACCESS|unix.AT_EMPTY_PATH)
			})
			if ours := n.permissionsByACL(c, &attr)&asked != 0; ours != (err == nil) {
				t.Fatalf("%v, caller %v, permission %d: we say %t, and the kernel %v", list, c, asked, ours, err)
			}
		}
	}
}

func TestAnACLThatExcludesAUserHoldsForProgramsAndCachedListings(t *testing.T) {
	need.Root(t)
	f := newFixture(t)
	dir, program := f.mkdir(root, "dir", 0o755), f.put("dir/program", "secret")
	list := func() error { return second(f.ReadDir(bob, dir, 0, true, func(*Entry) bool { return true })) }
	ok(t, list())
	notBob := Changes{Fields: SetACL, ACL: aclWith(0o755, acl.Entry{Tag: acl.User, ID: bob.UID})}
	for _, h := range []Handle{dir, program} {
		wantErr(t, second(f.SetAttr(alice, h, notBob)), unix.EPERM)
		ok(t, second(f.SetAttr(root, h, notBob)))
		may, _, err := f.Access(bob, h)
		ok(t, err)
		want(t, "bob's permissions", may, 0)
	}
	ok(t, second(f.ReadDir(alice, dir, 0, true, func(*Entry) bool { return true })))
	wantErr(t, list(), unix.EACCES)
	wantErr(t, second(f.Open(bob, program, Read|OwnerOverride)), unix.EACCES)
}

func TestTheUmaskAppliesUnlessThereIsADefaultACL(t *testing.T) {
	f := newFixture(t)
	forBob := aclWith(0o750, acl.Entry{Tag: acl.User, ID: bob.UID, Perm: acl.All})
	ok(t, second(f.Mkdir(root, f.Root(), "shared", Changes{Fields: SetDefaultACL, DefaultACL: forBob})))
	for dir, mode := range map[string]uint32{".": 0o2700, "shared": 0o2770} {
		made, err := f.Mkdir(root, f.handle(dir), "new", Changes{Fields: SetMode, Mode: 0o2777, Umask: 0o077})
		ok(t, err)
		want(t, "the mode in "+dir, made.Attr.Mode, mode)
	}
	want(t, "the inherited ACL", f.acls("shared/new").Access, forBob)

	ok(t, second(f.SetAttr(root, f.handle("shared/new"), Changes{
		Fields: SetACL | SetDefaultACL | SetMode, ACL: acl.FromMode(0o700), Mode: 0o1777,
	})))
	changed := f.acls("shared/new")
	want(t, "the ACLs", [2]acl.ACL{changed.Access, changed.Default}, [2]acl.ACL{acl.FromMode(0o700)})
	want(t, "the mode", changed.Attr.Mode, 0o1700)

	// An ACL that the kernel refuses leaves the default ACL as it was.
	wantErr(t, second(f.SetAttr(root, f.handle("shared"), Changes{Fields: SetACL | SetDefaultACL, ACL: forBob[:2]})),
		unix.EINVAL)
	want(t, "the default ACL", f.acls("shared").Default, forBob)
	file := f.put("file", "")
	wantErr(t, second(f.SetAttr(root, file, Changes{Fields: SetDefaultACL, DefaultACL: forBob})), unix.EINVAL)
}

package nfs4

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	nfs "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/gateway/access/accesstest"
	"stowage.dev/stowage/store/tree"
	"stowage.dev/stowage/test/nfsclient"
)

func TestAHiddenGrantAdmitsOnlyItsSecretPath(t *testing.T) {
	f := parallel(t)
	claim := f.AddTree("claim", grant(anyPort, 1), accesstest.Hide("s3cret"))
	other := f.AddTree("other", grant(anyPort, 1), accesstest.Hide("another"))
	path := access.SecretPath(claim.ID, "s3cret")[1:]

	// The node's mounts share one client ID, so the volume is already attached when a pod asks for it.
	c := f.mount(1)
	root := must(c.Lookup(nil, path))
	must(c.Create(root, "file"))
	dir := must(c.Mkdir(root, "dir"))
	up := &nfs.NfsArgop4_OP_LOOKUPP{}
	equal(f, "a directory's parent", string(must(c.Walk(dir, up))), string(root))
	equal(f, "the listing above the volume", strings.Join(must(c.List(must(c.Walk(root, up)))), " "), "data")

	wrongVolume := access.SecretPath(other.ID, "s3cret")[1:]
	for _, name := range []string{"claim", claim.ID.String(), "claim+", path + "x", path[:len(path)-1], wrongVolume} {
		f.want(nfs.NFS4ERR_PERM, only(c.Lookup(nil, name)))
		f.want(nfs.NFS4ERR_PERM, c.On(nil, &nfs.NfsArgop4_OP_SECINFO{Opsecinfo: nfs.Secinfo4args{Name: name}}))
		f.want(nfs.NFS4ERR_ACCESS, only(c.Open(nil, nfsclient.Opening{Name: name, Access: nfsclient.Read})))
	}
	bare, otherBare := tree.RootHandle(claim.ID), tree.RootHandle(other.ID)
	token := bytes.TrimPrefix(root, bare.Bytes())
	for _, guess := range [][]byte{
		bare.Bytes(), slices.Concat(bare.Bytes(), make([]byte, len(token))), slices.Concat(otherBare.Bytes(), token),
	} {
		f.want(nfs.NFS4ERR_ACCESS, c.On(guess))
	}
	f.want(nfs.NFS4ERR_PERM, only(f.mount(2).Lookup(nil, path)))

	f.restart()
	c = f.mount(1)
	must(c.List(root))
	claim.Withdraw()
	f.want(nfs.NFS4ERR_NOENT, only(c.Lookup(nil, path)))
	if reported := fmt.Sprint(f.Refusals()); strings.Contains(reported, "s3cre") {
		t.Errorf("a refusal shows the secret: %s", reported)
	}
}

func TestAMountFromBeforeHiddenGrantsCarriesOn(t *testing.T) {
	f := parallel(t)
	c := f.mount(1)
	f.data.Change(func(e *access.Export) {
		accesstest.Hide("s3cret")(e)
		e.Grants[0].TokenOptional = true
	})
	c.create("file")
	f.want(nfs.NFS4ERR_PERM, only(c.Lookup(nil, "data")))
	equal(f, "names at the root", len(must(c.List(nil))), 0)
}

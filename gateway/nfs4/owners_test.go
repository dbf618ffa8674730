package nfs4

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"testing"

	nfs "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"

	"stowage.dev/stowage/gateway/idmap"
	"stowage.dev/stowage/test/need"
	"stowage.dev/stowage/test/nfsclient"
)

// names is a directory in which each name is both a user and a group.
type names map[string]uint32

func (names) Groups(context.Context, uint32) ([]uint32, error) { return nil, idmap.ErrUnknown }

func (n names) GroupID(ctx context.Context, name string) (uint32, error) { return n.UserID(ctx, name) }

func (n names) UserID(_ context.Context, name string) (uint32, error) {
	if id, ok := n[name]; ok {
		return id, nil
	}
	return 0, idmap.ErrUnknown
}

func TestOwnersMayBeNames(t *testing.T) {
	need.Root(t)
	f := parallel(t)
	f.users = idmap.NewResolver(t.Context(), idmap.Config{
		Directories: []idmap.Directory{names{"alice": 1001, "staff": 50}}, Log: slog.New(slog.DiscardHandler),
	})
	f.restart()
	c := f.mount(1)
	file := c.create("file")
	for attribute, ids := range map[int]map[string]int{
		nfs.FATTR4_OWNER:       {"alice": 1001, "alice@example.test": 1001, "root": 0, "nobody@x": 65534, "7@x": 7},
		nfs.FATTR4_OWNER_GROUP: {"alice": 1001, "wheel": 0, "staff": 20, "staff@example.test": 50},
	} {
		for name, id := range ids {
			f.ok(c.SetAttr(file, attribute, opaque(name)))
			equal(f, name, string(must(c.Attr(file.Handle, attribute))), string(opaque(fmt.Sprint(id))))
		}
		for _, name := range []string{"bob", "", "alice@", "-1"} {
			f.want(nfs.NFS4ERR_BADOWNER, c.SetAttr(file, attribute, opaque(name)))
		}
	}

	allowRead := func(who string) []byte { return slices.Concat(word(1), word(0), word(0), word(1), opaque(who)) }
	f.ok(c.SetAttr(file, nfs.FATTR4_ACL, allowRead("alice@example.test")))
	equal(f, "the mode", string(must(c.Attr(file.Handle, nfs.FATTR4_MODE))), string(word(0o040)))
	f.want(nfs.NFS4ERR_BADOWNER, c.SetAttr(file, nfs.FATTR4_ACL, allowRead("INTERACTIVE@")))
	f.want(nfs.NFS4ERR_BADXDR, c.SetAttr(file, nfs.FATTR4_ACL, word(2)))
	f.want(nfs.NFS4ERR_FBIG, c.SetAttr(file, nfs.FATTR4_ACL, word(1<<30)))
	f.want(nfs.NFS4ERR_INVAL, c.SetAttr(file, int(attrModeUmask), slices.Concat(word(0o666), word(0))))

	// A listing has the same ACL, and so has a file that is created with it.
	stored := must(c.Attr(file.Handle, nfs.FATTR4_ACL))
	listing := nfsclient.Last[*nfs.NfsResop4_OP_READDIR](must(c.Do(c.root.Put(), &nfs.NfsArgop4_OP_READDIR{
		Opreaddir: nfs.Readdir4args{Maxcount: 4096, AttrRequest: nfsclient.Bitmap(nfs.FATTR4_ACL)},
	})))
	entry := listing.Opreaddir.(*nfs.Readdir4res_NFS4_OK).Resok4.Reply.Entries
	equal(f, "the listed ACL", string(entry.Attrs.AttrVals), string(stored))
	fifo := must(c.Walk(c.root, &nfs.NfsArgop4_OP_CREATE{Opcreate: nfs.Create4args{
		Objtype: &nfs.Createtype4_NF4FIFO{}, Objname: "fifo",
		Createattrs: nfs.Fattr4{Attrmask: nfsclient.Bitmap(nfs.FATTR4_ACL), AttrVals: allowRead("alice")},
	}}))
	equal(f, "the new file's ACL", string(must(c.Attr(fifo, nfs.FATTR4_ACL))), string(stored))
}

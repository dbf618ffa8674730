package nfsclient

import (
	"encoding/binary"
	"fmt"

	nfs "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"
)

// Handle is a filehandle. Nil stands for the server's root.
type Handle []byte

// Put returns the operation that makes h the current filehandle.
func (h Handle) Put() Op {
	if h == nil {
		return &nfs.NfsArgop4_OP_PUTROOTFH{}
	}
	return &nfs.NfsArgop4_OP_PUTFH{Opputfh: nfs.Putfh4args{Object: h}}
}

// On runs operations on one file, and returns just the error.
func (c *Client) On(h Handle, ops ...Op) error {
	_, err := c.Do(append([]Op{h.Put()}, ops...)...)
	return err
}

// Walk runs operations on one file, and returns the filehandle that they leave.
func (c *Client) Walk(h Handle, ops ...Op) (Handle, error) {
	results, err := c.Do(append(append([]Op{h.Put()}, ops...), &nfs.NfsArgop4_OP_GETFH{})...)
	if err != nil {
		return nil, err
	}
	return handleIn(results), nil
}

func handleIn(results Results) Handle {
	return Last[*nfs.NfsResop4_OP_GETFH](results).Opgetfh.(*nfs.Getfh4res_NFS4_OK).Resok4.Object
}

// Lookup finds a name. In a nil directory it finds a volume.
func (c *Client) Lookup(dir Handle, name string) (Handle, error) {
	return c.Walk(dir, &nfs.NfsArgop4_OP_LOOKUP{Oplookup: nfs.Lookup4args{Objname: name}})
}

// Mkdir makes a directory.
func (c *Client) Mkdir(dir Handle, name string) (Handle, error) {
	return c.Walk(dir, &nfs.NfsArgop4_OP_CREATE{
		Opcreate: nfs.Create4args{Objtype: &nfs.Createtype4_NF4DIR{}, Objname: name},
	})
}

// Symlink makes a symlink.
func (c *Client) Symlink(dir Handle, name, target string) (Handle, error) {
	kind := &nfs.Createtype4_NF4LNK{Linkdata: []byte(target)}
	return c.Walk(dir, &nfs.NfsArgop4_OP_CREATE{Opcreate: nfs.Create4args{Objtype: kind, Objname: name}})
}

// Link gives a file one more name.
func (c *Client) Link(file, dir Handle, name string) error {
	return c.On(file, &nfs.NfsArgop4_OP_SAVEFH{}, dir.Put(), &nfs.NfsArgop4_OP_LINK{
		Oplink: nfs.Link4args{Newname: name},
	})
}

// Remove removes a file or an empty directory.
func (c *Client) Remove(dir Handle, name string) error {
	return c.On(dir, &nfs.NfsArgop4_OP_REMOVE{Opremove: nfs.Remove4args{Target: name}})
}

// Rename moves a name.
func (c *Client) Rename(fromDir Handle, from string, toDir Handle, to string) error {
	rename := &nfs.NfsArgop4_OP_RENAME{Oprename: nfs.Rename4args{Oldname: from, Newname: to}}
	return c.On(fromDir, &nfs.NfsArgop4_OP_SAVEFH{}, toDir.Put(), rename)
}

// Bitmap returns the bitmap4 of attribute numbers.
func Bitmap(attributes ...int) []uint32 {
	words := make([]uint32, 3)
	for _, a := range attributes {
		words[a/32] |= 1 << (a % 32)
	}
	return words
}

// Page returns the entries that follow a cookie, in a reply of at most maxBytes.
func (c *Client) Page(dir Handle, cookie uint64, maxBytes uint32) (entries []*nfs.Entry4, eof bool, err error) {
	results, err := c.Do(dir.Put(), &nfs.NfsArgop4_OP_READDIR{Opreaddir: nfs.Readdir4args{
		Cookie: cookie, Dircount: maxBytes, Maxcount: maxBytes,
		AttrRequest: Bitmap(nfs.FATTR4_TYPE, nfs.FATTR4_RDATTR_ERROR),
	}})
	if err != nil {
		return nil, false, err
	}
	list := Last[*nfs.NfsResop4_OP_READDIR](results).Opreaddir.(*nfs.Readdir4res_NFS4_OK).Resok4.Reply
	for entry := list.Entries; entry != nil; entry = entry.Nextentry {
		entries = append(entries, entry)
	}
	return entries, list.Eof, nil
}

// List returns the names in a directory, in the server's order.
func (c *Client) List(dir Handle) (names []string, err error) {
	for cookie, eof := uint64(0), false; !eof; {
		var entries []*nfs.Entry4
		if entries, eof, err = c.Page(dir, cookie, 8192); err != nil {
			return nil, err
		} else if len(entries) == 0 && !eof {
			return nil, fmt.Errorf("an empty page after cookie %d", cookie)
		}
		for _, entry := range entries {
			names, cookie = append(names, entry.Name), entry.Cookie
		}
	}
	return names, nil
}

// Attr returns the XDR of one attribute.
func (c *Client) Attr(h Handle, attribute int) ([]byte, error) {
	results, err := c.Do(h.Put(), &nfs.NfsArgop4_OP_GETATTR{
		Opgetattr: nfs.Getattr4args{AttrRequest: Bitmap(attribute)},
	})
	if err != nil {
		return nil, err
	}
	return Last[*nfs.NfsResop4_OP_GETATTR](
		results).Opgetattr.(*nfs.Getattr4res_NFS4_OK).Resok4.ObjAttributes.AttrVals, nil
}

// Number returns an attribute of 32 or 64 bits, such as the size.
func (c *Client) Number(h Handle, attribute int) (uint64, error) {
	value, err := c.Attr(h, attribute)
	switch {
	case err != nil:
		return 0, err
	case len(value) == 4:
		return uint64(binary.BigEndian.Uint32(value)), nil
	case len(value) == 8:
		return binary.BigEndian.Uint64(value), nil
	}
	return 0, fmt.Errorf("attribute %d has %d bytes", attribute, len(value))
}

// SetAttr sets one attribute to a value in XDR.
func (c *Client) SetAttr(f File, attribute int, value []byte) error {
	attrs := nfs.Fattr4{Attrmask: Bitmap(attribute), AttrVals: value}
	return c.On(f.Handle, &nfs.NfsArgop4_OP_SETATTR{
		Opsetattr: nfs.Setattr4args{Stateid: f.State, ObjAttributes: attrs},
	})
}

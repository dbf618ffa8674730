package nfs3

import (
	"encoding/binary"
	"math"
	"time"

	"stowage.dev/stowage/store/tree"
)

// The bits of ACCESS and FSINFO.
const (
	accessRead    = 0x01
	accessLookup  = 0x02
	accessModify  = 0x04
	accessExtend  = 0x08
	accessDelete  = 0x10
	accessExecute = 0x20

	fsfLink        = 0x01
	fsfSymlink     = 0x02
	fsfHomogeneous = 0x08
	fsfCanSetTime  = 0x10
)

const (
	fattrBytes       = 84
	fattrFileIDStart = 52
	wccAttrBytes     = 24
)

func (r *request) writeFattr(a *tree.Attr) {
	volume := r.file.Volume()
	w := r.out
	w.Uint32(uint32(a.Type))
	w.Uint32(a.Mode)
	w.Uint32(a.Links)
	w.Uint32(a.UID)
	w.Uint32(a.GID)
	w.Uint64(uint64(a.SizeBytes))
	w.Uint64(uint64(a.UsedBytes))
	w.Uint32(a.Major)
	w.Uint32(a.Minor)
	w.Uint64(binary.BigEndian.Uint64(volume[:]) ^ a.Filesystem) // fsid
	w.Uint64(a.FileID)
	r.writeTime(a.Atime)
	r.writeTime(a.Mtime)
	r.writeTime(a.Ctime)
}

// writeTime gives the nearest time that nfstime3 can hold: from 1970 to 2106.
func (r *request) writeTime(t time.Time) {
	r.out.Uint32(uint32(min(max(t.Unix(), 0), math.MaxUint32)))
	r.out.Uint32(uint32(t.Nanosecond()))
}

// writePostOp writes a post_op_attr, which is empty if the attributes could not be had.
func (r *request) writePostOp(a tree.Attr, err error) {
	r.out.Bool(err == nil)
	if err == nil {
		r.writeFattr(&a)
	}
}

// writeWcc writes a wcc_data. It has no attributes from before the change: they could not be read atomically with the
// change, and a client that trusted them would keep a stale cache.
func (r *request) writeWcc(after tree.Attr, err error) {
	r.out.Bool(false)
	r.writePostOp(after, err)
}

func setattr(r *request) error {
	attr, err := r.tree.SetAttr(r.caller, r.file, r.attrs)
	r.writeWcc(attr, err)
	return err
}

func checkAccess(r *request) error {
	may, attr, err := r.tree.Access(r.caller, r.file)
	if err != nil {
		return err
	}
	if r.readOnly {
		may &^= tree.MayWrite
	}
	var granted uint32
	grant := func(bits uint32, needs tree.Permission) {
		if may&needs == needs {
			granted |= bits
		}
	}
	grant(accessRead, tree.MayRead)
	if attr.Type == tree.Directory {
		grant(accessLookup, tree.MayExecute)
		grant(accessModify|accessExtend|accessDelete, tree.MayWrite|tree.MayExecute)
	} else {
		grant(accessExecute, tree.MayExecute)
		grant(accessModify|accessExtend, tree.MayWrite)
	}
	r.writePostOp(attr, nil)
	r.out.Uint32(granted & r.mask)
	return nil
}

func fsinfo(r *request) error {
	const pageBytes, listingBytes = 4096, 64 << 10
	attr, err := r.tree.GetAttr(r.file)
	r.writePostOp(attr, err)
	for range 2 { // The maximum, the preferred size and the multiple, to read and then to write.
		r.out.Uint32(maxTransferBytes)
		r.out.Uint32(maxTransferBytes)
		r.out.Uint32(pageBytes)
	}
	r.out.Uint32(listingBytes)   // dtpref
	r.out.Uint64(math.MaxInt64)  // maxfilesize
	r.writeTime(time.Unix(0, 1)) // time_delta
	r.out.Uint32(fsfLink | fsfSymlink | fsfHomogeneous | fsfCanSetTime)
	return err
}

func pathconf(r *request) error {
	const linkMax = 65000 // That of ext4, the least of the filesystems that pools use.
	attr, err := r.tree.GetAttr(r.file)
	r.writePostOp(attr, err)
	r.out.Uint32(linkMax)
	r.out.Uint32(tree.MaxNameBytes)
	r.out.Bool(true)  // no_trunc
	r.out.Bool(true)  // chown_restricted
	r.out.Bool(false) // case_insensitive
	r.out.Bool(true)  // case_preserving
	return err
}

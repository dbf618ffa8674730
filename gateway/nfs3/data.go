package nfs3

import (
	"math"

	"stowage.dev/stowage/store/tree"
)

// read leaves out the optional attributes. They precede the data in the reply: if they were read first they could be
// stale, and if they were read afterwards the data would have to be copied.
func read(r *request) error {
	file, err := r.tree.Open(r.caller, r.file, tree.Read|tree.OwnerOverride)
	if err != nil {
		return err
	}
	defer file.Close()
	r.out.Bool(false)
	countAt, eofAt := r.out.Placeholder(), r.out.Placeholder()
	offset := int64(min(r.offset, math.MaxInt64))
	n, eof, err := file.Read(r.out.BeginOpaque(int(min(int64(r.count), math.MaxInt64-offset))), offset)
	if err != nil {
		return err
	}
	r.out.EndOpaque(n)
	r.out.SetUint32(countAt, uint32(n))
	if eof {
		r.out.SetUint32(eofAt, 1)
	}
	r.transferredBytes = n
	return nil
}

func write(r *request) error {
	file, err := r.tree.Open(r.caller, r.file, tree.Write|tree.OwnerOverride)
	if err != nil {
		return err
	}
	defer file.Close()
	n, verifier, err := file.Write(r.caller, r.data[:r.count], int64(r.offset), r.stable)
	if err != nil {
		return err
	}
	r.writeWcc(file.Attr())
	r.out.Uint32(uint32(n))
	r.out.Uint32(uint32(r.stable))
	r.out.Fixed(verifier[:])
	r.transferredBytes = n
	return nil
}

func commit(r *request) error {
	verifier, err := r.tree.Commit(r.file)
	if err != nil {
		return err
	}
	r.writeWcc(r.tree.GetAttr(r.file))
	r.out.Fixed(verifier[:])
	return nil
}

package nfs3

import (
	"errors"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store/tree"
)

func create(r *request) error {
	how := tree.Creation{Mode: max(r.how, tree.Guarded), Verifier: r.verifier, Attrs: r.attrs, Open: tree.Write}
	file, made, err := r.tree.Create(r.caller, r.file, r.name, how)
	switch {
	case err == nil:
		file.Close()
	case r.how == tree.Unchecked && errors.Is(err, unix.EEXIST):
		made, err = r.takeExisting()
	}
	return r.writeMade(made, err)
}

// takeExisting finishes an UNCHECKED create of a name that is taken. As with O_CREAT, the file keeps its
// attributes, and needs no permission unless a size is given.
func (r *request) takeExisting() (made tree.Made, err error) {
	made.Handle, made.Attr, err = r.tree.Lookup(r.caller, r.file, r.name)
	switch {
	case errors.Is(err, unix.ENOENT):
		err = errJukebox // It has just been removed, so the next try makes it.
	case err != nil:
	case made.Attr.Type != tree.Regular:
		err = errExist
	case r.attrs.Fields&tree.SetSize != 0:
		made.Attr, err = r.tree.SetAttr(r.caller, made.Handle, tree.Changes{
			Fields: tree.SetSize, SizeBytes: r.attrs.SizeBytes,
		})
	}
	return made, err
}

func mknod(r *request) error {
	return r.writeMade(r.tree.Mknod(r.caller, r.file, r.name, r.kind, r.major, r.minor, r.attrs))
}

func (r *request) writeMade(made tree.Made, err error) error {
	if err != nil {
		return err
	}
	r.out.Bool(true)
	r.out.Opaque(r.handleBytes(&made.Handle))
	r.writePostOp(made.Attr, nil)
	r.writeWcc(r.tree.GetAttr(r.file))
	return nil
}

func link(r *request) error {
	if _, err := r.tree.Link(r.caller, r.file, r.other, r.otherName); err != nil {
		return err
	}
	r.writePostOp(r.tree.GetAttr(r.file))
	r.writeWcc(r.tree.GetAttr(r.other))
	return nil
}

// parent is Tree.Parent, except that the root is its own.
func parent(t *tree.Tree, caller tree.Caller, dir tree.Handle) (tree.Handle, tree.Attr, error) {
	if dir.IsRoot() {
		attr, err := t.GetAttr(dir)
		return dir, attr, err
	}
	return t.Parent(caller, dir)
}

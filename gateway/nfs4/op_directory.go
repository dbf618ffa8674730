package nfs4

import "stowage.dev/stowage/store/tree"

// directoryOps holds the operations that change the entries of a directory, and READLINK.
type directoryOps struct {
	server  *Server
	args    *arguments
	reply   *results
	fh      *filehandles
	vol     *volumeAccess
	decoder *attrDecoder
}

// readlink is READLINK: RFC 8881, 18.24.
func (o *directoryOps) readlink() status {
	target, err := o.vol.tree.Readlink(o.fh.current.handle)
	o.reply.String(target)
	if result := statusOf(err); result != errInval {
		return result
	}
	return errWrongType
}

// create is CREATE: RFC 8881, 18.4. Regular files come from OPEN.
func (o *directoryOps) create() status {
	var target string
	var major, minor uint32
	kind := o.args.Uint32()
	switch kind {
	case typeLnk:
		target = o.args.name()
	case typeBlk, typeChr:
		major, minor = o.args.Uint32(), o.args.Uint32()
	}
	name := o.args.name()
	if !o.args.malformed() && (kind < typeDir || kind > typeFIFO) {
		return errBadType
	}
	changes, given, result := o.decoder.readChanges(tree.Type(kind))
	if result != nfsOK {
		return result
	}

	var made tree.Made
	var err error
	switch dir := o.fh.current.handle; kind {
	case typeDir:
		made, err = o.vol.tree.Mkdir(o.vol.caller, dir, name, changes)
	case typeLnk:
		made, err = o.vol.tree.Symlink(o.vol.caller, dir, name, target, changes)
	default:
		made, err = o.vol.tree.Mknod(o.vol.caller, dir, name, tree.Type(kind), major, minor, changes)
	}
	if err != nil {
		return statusOf(err)
	}
	o.fh.moveToSeen(made.Handle, &made.Attr)
	o.reply.dirChange(made.Dir)
	given.write(o.reply.Writer)
	return nfsOK
}

// link is LINK: RFC 8881, 18.9.
func (o *directoryOps) link() status {
	name := o.args.name()
	if o.args.malformed() {
		return errBadXDR
	}
	if result := o.fh.checkSaved(); result != nfsOK {
		return result
	}
	change, err := o.vol.tree.Link(o.vol.caller, o.fh.saved.handle, o.fh.current.handle, name)
	o.reply.dirChange(change)
	return statusOf(err)
}

// remove is REMOVE: RFC 8881, 18.25. Like RENAME it waits for the grace period, or it could destroy a file
// that a client had open and has yet to reclaim.
func (o *directoryOps) remove() status {
	name := o.args.name()
	switch {
	case o.args.malformed():
		return errBadXDR
	case o.server.inGrace(o.fh.current.mount):
		return errGrace
	}
	change, err := o.vol.tree.Remove(o.vol.caller, o.fh.current.handle, name, tree.RemoveAny)
	o.reply.dirChange(change)
	return statusOf(err)
}

// rename is RENAME: RFC 8881, 18.26.
func (o *directoryOps) rename() status {
	oldName, newName := o.args.name(), o.args.name()
	if o.args.malformed() {
		return errBadXDR
	}
	if result := o.fh.checkSaved(); result != nfsOK {
		return result
	}
	if o.server.inGrace(o.fh.current.mount) {
		return errGrace
	}
	from, to, err := o.vol.tree.Rename(o.vol.caller, o.fh.saved.handle, oldName, o.fh.current.handle, newName)
	o.reply.dirChange(from)
	o.reply.dirChange(to)
	return statusOf(err)
}

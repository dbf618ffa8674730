package nfs4

import (
	"cmp"

	"stowage.dev/stowage/store/tree"
)

const (
	listingTailBytes = 8         // The end of the entries, and eof.
	maxListingBytes  = 256 << 10 // More would only keep a worker and a buffer for longer.
)

// listing is the result of a READDIR as it grows.
type listing struct {
	*compound
	wanted  bitmap
	space   tree.Space
	end     int // The position in the reply that no entry may pass.
	entries int
	failure status
}

// readdir is READDIR: RFC 8881, 18.23. Cookies never expire, so their verifier is always zero.
func (c *compound) readdir() status {
	cookie := c.args.Uint64()
	c.args.Fixed(verifierSize)
	c.args.Uint32() // dircount is only a hint.
	maxCount := int(min(c.args.Uint32(), maxListingBytes))
	wanted, result := c.readWanted()
	size := min(maxCount, c.replySpace())
	switch {
	case result != nfsOK:
		return result
	case cookie != 0 && cookie < firstCookie:
		return errBadCookie
	case maxCount < verifierSize+listingTailBytes:
		return errTooSmall
	case !c.canRun(mayBlock, size):
		return wouldBlock
	}
	list := listing{compound: c, wanted: wanted, end: c.reply.Len() + size - listingTailBytes}
	if list.space, result = c.measure(wanted); result != nfsOK {
		return result
	}
	c.reply.Uint64(0)

	var eof bool
	var err error
	if c.current.mount == nil {
		eof = c.listVolumes(&list, cookie)
	} else {
		detail := !wanted.without(bitmapOf(attrType, attrRdattrError, attrFileID, attrMountedOnFileID)).empty()
		eof, err = c.tree.ReadDir(c.caller, c.current.handle, cookie, detail, list.add)
	}
	switch {
	case err != nil || list.failure != nfsOK:
		return cmp.Or(list.failure, statusOf(err))
	case list.entries == 0 && !eof && size < maxCount:
		return c.tooBig()
	case list.entries == 0 && !eof:
		return errTooSmall
	}
	c.reply.Bool(false)
	c.reply.Bool(eof)
	return nfsOK
}

// add writes an entry4, and reports whether it fitted.
func (l *listing) add(entry *tree.Entry) bool {
	wanted, of := l.wanted, subject{handle: &entry.Handle, attr: &entry.Attr, space: &l.space}
	if of.err = statusOf(entry.Err); of.err == nfsOK {
		if of.err = l.loadACL(wanted, &of); of.err == errStale {
			return true // The file has just been removed.
		}
	}
	if of.err != nfsOK {
		if !wanted.has(attrRdattrError) {
			l.failure = of.err
			return false
		}
		wanted = wanted.and(bitmapOf(attrRdattrError, attrMountedOnFileID))
	}
	entry.Attr.FileID, entry.Attr.Type = entry.FileID, entry.Type
	start := l.reply.Len()
	l.reply.Bool(true)
	l.reply.Uint64(entry.Cookie)
	l.reply.String(entry.Name)
	l.writeAttrs(wanted, of)
	if l.reply.Len() > l.end {
		l.reply.Truncate(start)
		return false
	}
	l.entries++
	return true
}

// readlink is READLINK: RFC 8881, 18.24.
func (c *compound) readlink() status {
	target, err := c.tree.Readlink(c.current.handle)
	c.reply.String(target)
	if result := statusOf(err); result != errInval {
		return result
	}
	return errWrongType
}

// create is CREATE: RFC 8881, 18.4. Regular files come from OPEN.
func (c *compound) create() status {
	var target string
	var major, minor uint32
	kind := c.args.Uint32()
	switch kind {
	case typeLnk:
		target = c.name()
	case typeBlk, typeChr:
		major, minor = c.args.Uint32(), c.args.Uint32()
	}
	name := c.name()
	if !c.malformed() && (kind < typeDir || kind > typeFIFO) {
		return errBadType
	}
	changes, given, result := c.readChanges(tree.Type(kind))
	if result != nfsOK {
		return result
	}

	var made tree.Made
	var err error
	switch dir := c.current.handle; kind {
	case typeDir:
		made, err = c.tree.Mkdir(c.caller, dir, name, changes)
	case typeLnk:
		made, err = c.tree.Symlink(c.caller, dir, name, target, changes)
	default:
		made, err = c.tree.Mknod(c.caller, dir, name, tree.Type(kind), major, minor, changes)
	}
	if err != nil {
		return statusOf(err)
	}
	c.moveToSeen(made.Handle, &made.Attr)
	c.writeChange(made.Dir)
	given.write(c.reply)
	return nfsOK
}

// link is LINK: RFC 8881, 18.9.
func (c *compound) link() status {
	name := c.name()
	if c.malformed() {
		return errBadXDR
	}
	if result := c.checkSaved(); result != nfsOK {
		return result
	}
	change, err := c.tree.Link(c.caller, c.saved.handle, c.current.handle, name)
	c.writeChange(change)
	return statusOf(err)
}

// remove is REMOVE: RFC 8881, 18.25. Like RENAME it waits for the grace period, or it could destroy a file
// that a client had open and has yet to reclaim.
func (c *compound) remove() status {
	name := c.name()
	switch {
	case c.malformed():
		return errBadXDR
	case c.inGrace(c.current.mount):
		return errGrace
	}
	change, err := c.tree.Remove(c.caller, c.current.handle, name, tree.RemoveAny)
	c.writeChange(change)
	return statusOf(err)
}

// rename is RENAME: RFC 8881, 18.26.
func (c *compound) rename() status {
	oldName, newName := c.name(), c.name()
	if c.malformed() {
		return errBadXDR
	}
	if result := c.checkSaved(); result != nfsOK {
		return result
	}
	if c.inGrace(c.current.mount) {
		return errGrace
	}
	from, to, err := c.tree.Rename(c.caller, c.saved.handle, oldName, c.current.handle, newName)
	c.writeChange(from)
	c.writeChange(to)
	return statusOf(err)
}

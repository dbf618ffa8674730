package nfs4

import (
	"bytes"
	"context"
	"time"

	"stowage.dev/stowage/gateway/idmap"
	"stowage.dev/stowage/gateway/rpc"
	"stowage.dev/stowage/store/tree"
)

// ACCESS4 bits: RFC 8881, 18.1, and RFC 8276, 8.5.
const (
	accessRead = 1 << iota
	accessLookup
	accessModify
	accessExtend
	accessDelete
	accessExecute
	accessXattrRead
	accessXattrWrite
	accessXattrList
)

// time_how4.
const (
	setToServerTime = 0
	setToClientTime = 1
)

const (
	modeBits  = 0o7777
	umaskBits = 0o777
)

// attrsWithNames are the attributes whose values may name users and groups.
var attrsWithNames = bitmapOf(attrACL, attrOwner, attrOwnerGroup)

// access is ACCESS: RFC 8881, 18.1.
func (c *compound) access() status {
	asked := c.args.Uint32()
	if c.malformed() {
		return errBadXDR
	}
	may, directory, xattrs := tree.MayRead|tree.MayExecute, true, false
	if c.current.mount != nil {
		var err error
		if may, c.attr, err = c.tree.Access(c.caller, c.current.handle); err != nil {
			return statusOf(err)
		}
		c.hasAttr = true
		directory, xattrs = c.attr.Type == tree.Directory, c.minor > 1 && c.tree.Capabilities().Xattrs
		if c.rights.ReadOnly {
			may &^= tree.MayWrite
		}
	}

	var supported, allowed uint32
	decide := func(bits uint32, needs tree.Permission) {
		supported |= bits
		if may&needs == needs {
			allowed |= bits
		}
	}
	decide(accessRead, tree.MayRead)
	if directory {
		decide(accessLookup, tree.MayExecute)
		decide(accessModify|accessExtend|accessDelete, tree.MayWrite)
	} else {
		decide(accessExecute, tree.MayExecute)
		decide(accessModify|accessExtend, tree.MayWrite)
	}
	if xattrs {
		decide(accessXattrRead|accessXattrList, tree.MayRead)
		decide(accessXattrWrite, tree.MayWrite)
	}
	c.reply.Uint32(asked & supported)
	c.reply.Uint32(asked & allowed)
	return nfsOK
}

// readWanted reads the attributes that GETATTR or READDIR asks for, and drops those that aren't supported.
func (c *compound) readWanted() (bitmap, status) {
	wanted := readBitmap(c.args)
	switch {
	case c.malformed():
		return wanted, errBadXDR
	case !wanted.and(writeOnlyAttrs).empty():
		return wanted, errInval
	}
	return wanted.and(c.supportedAttrs()), nfsOK
}

// measure reads the volume's space, if that is wanted.
func (c *compound) measure(wanted bitmap) (tree.Space, status) {
	if c.current.mount == nil || wanted.and(spaceAttrs).empty() {
		return tree.Space{}, nfsOK
	}
	space, err := c.tree.Space()
	return space, statusOf(err)
}

// examine describes the current file.
func (c *compound) examine(wanted bitmap, space *tree.Space) (of subject, result status) {
	of = subject{attr: &c.attr, space: space}
	if c.current.mount == nil {
		c.attr = rootAttr()
		result = c.loadACL(wanted, &of)
		return of, result
	}
	of.handle = &c.current.handle
	if !c.hasAttr {
		var err error
		if c.attr, err = c.tree.GetAttr(c.current.handle); err != nil {
			return of, statusOf(err)
		}
	}
	if result = c.loadACL(wanted, &of); result == nfsOK {
		*space, result = c.measure(wanted)
	}
	return of, result
}

// getattr is GETATTR: RFC 8881, 18.7.
func (c *compound) getattr() status {
	wanted, result := c.readWanted()
	if result != nfsOK {
		return result
	}
	var space tree.Space
	of, result := c.examine(wanted, &space)
	if result == nfsOK {
		c.writeAttrs(wanted, of)
	}
	return result
}

// verify is VERIFY: RFC 8881, 18.31.
func (c *compound) verify() status { return c.compare(nfsOK, errNotSame) }

// nverify is NVERIFY: RFC 8881, 18.15.
func (c *compound) nverify() status { return c.compare(errSame, nfsOK) }

func (c *compound) compare(ifSame, ifNot status) status {
	given, theirs := readBitmap(c.args), c.args.Opaque(maxMessageBytes)
	switch {
	case c.malformed():
		return errBadXDR
	case !given.without(c.supportedAttrs()).empty():
		return errAttrNotSupp
	case given.has(attrRdattrError) || !given.and(writeOnlyAttrs).empty():
		return errInval
	}
	var space tree.Space
	of, result := c.examine(given, &space)
	if result != nfsOK {
		return result
	}
	var ours rpc.Writer
	c.writeValues(&ours, given, of)
	if bytes.Equal(ours.Bytes(), theirs) {
		return ifSame
	}
	return ifNot
}

// setattr is SETATTR: RFC 8881, 18.30.
func (c *compound) setattr() status {
	id := c.stateID()
	changes, given, result := c.readChanges(0)
	if result != nfsOK {
		return result
	}
	var err error
	if given.has(attrSize) {
		file, result := c.fileFor(&c.current, id, shareWrite)
		if result != nfsOK {
			return result
		}
		defer file.Release()
		c.attr, err = file.descriptor.SetAttr(c.caller, changes)
	} else {
		c.attr, err = c.tree.SetAttr(c.caller, c.current.handle, changes)
	}
	c.hasAttr = err == nil
	given.write(c.reply)
	return statusOf(err)
}

// readChanges reads a fattr4 of attributes to set on a new file of the given kind, or on the current file if that is
// zero.
func (c *compound) readChanges(kind tree.Type) (changes tree.Changes, given bitmap, result status) {
	given = readBitmap(c.args)
	values := rpc.NewReader(c.args.Opaque(maxMessageBytes))
	switch {
	case c.malformed():
		return changes, given, errBadXDR
	case !given.without(c.supportedAttrs()).empty():
		return changes, given, errAttrNotSupp
	case !given.without(settableAttrs).empty():
		return changes, given, errInval
	case given.has(attrModeUmask) && (kind == 0 || given.has(attrMode)): // RFC 8275, 3.
		return changes, given, errInval
	}
	ctx := context.Background()
	if !given.and(attrsWithNames).empty() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, idmap.Timeout)
		defer cancel()
	}
	for a := range given.each {
		result = c.readChange(ctx, &values, a, kind, &changes)
		if a == attrOwner && result == errBadOwner && kind != 0 && c.caller.UID != 0 {
			// Only root can choose a new file's owner, so a name that the server doesn't know makes no difference.
			given, result = given.without(bitmapOf(attrOwner)), nfsOK
			changes.Fields &^= tree.SetUID
		}
		if result != nfsOK && values.Err() == nil {
			return changes, given, result
		}
	}
	if values.Err() != nil || len(values.Rest()) > 0 {
		result = errBadXDR
	}
	return changes, given, result
}

func (c *compound) readChange(
	ctx context.Context, r *rpc.Reader, a attribute, kind tree.Type, changes *tree.Changes,
) (result status) {
	var field tree.Field
	switch a {
	case attrSize:
		if field, changes.SizeBytes = tree.SetSize, int64(r.Uint64()); changes.SizeBytes < 0 {
			result = errFBig
		}
	case attrMode:
		if field, changes.Mode = tree.SetMode, r.Uint32(); changes.Mode&^modeBits != 0 {
			result = errInval
		}
	case attrModeUmask:
		field, changes.Mode, changes.Umask = tree.SetMode, r.Uint32(), r.Uint32()
		if changes.Mode&^modeBits != 0 || changes.Umask&^umaskBits != 0 {
			result = errInval
		}
	case attrACL:
		field, result = tree.SetACL|tree.SetDefaultACL, c.readACL(ctx, r, kind, changes)
	case attrOwner:
		field = tree.SetUID
		changes.UID, result = c.parseOwner(ctx, string(r.Opaque(opaqueLimit)), false)
	case attrOwnerGroup:
		field = tree.SetGID
		changes.GID, result = c.parseOwner(ctx, string(r.Opaque(opaqueLimit)), true)
	case attrTimeAccessSet:
		changes.Atime, field, result = readSetTime(r, tree.SetAtime, tree.SetAtimeNow)
	case attrTimeModifySet:
		changes.Mtime, field, result = readSetTime(r, tree.SetMtime, tree.SetMtimeNow)
	}
	changes.Fields |= field
	return result
}

func readSetTime(r *rpc.Reader, toGiven, toNow tree.Field) (time.Time, tree.Field, status) {
	switch r.Uint32() {
	case setToServerTime:
		return time.Time{}, toNow, nfsOK
	case setToClientTime:
		seconds, nanoseconds := int64(r.Uint64()), int64(r.Uint32())
		if nanoseconds >= int64(time.Second) {
			return time.Time{}, 0, errInval
		}
		return time.Unix(seconds, nanoseconds), toGiven, nfsOK
	}
	return time.Time{}, 0, errBadXDR
}

package nfs4

import (
	"stowage.dev/stowage/gateway/rpc"
	"stowage.dev/stowage/store/tree"
)

// Extended attributes: RFC 8276, 8.4. Their names are those of the user namespace, without the prefix.

// xattrModes is indexed by setxattr_option4.
var xattrModes = [...]tree.XattrMode{tree.XattrEither, tree.XattrCreate, tree.XattrReplace}

func (c *compound) checkXattrs() status {
	switch {
	case c.malformed():
		return errBadXDR
	case !c.tree.Capabilities().Xattrs:
		return errNotSupp
	}
	return nfsOK
}

func (c *compound) getXattr() status {
	name := c.name()
	if result := c.checkXattrs(); result != nfsOK {
		return result
	}
	value, err := c.tree.GetXattr(c.caller, c.current.handle, name)
	c.reply.Opaque(value)
	return statusOf(err)
}

func (c *compound) setXattr() status {
	option, name, value := c.args.Uint32(), c.name(), c.args.Opaque(maxMessageBytes)
	switch result := c.checkXattrs(); {
	case result != nfsOK:
		return result
	case option >= uint32(len(xattrModes)):
		return errInval
	case len(value) > tree.MaxXattrBytes:
		return errXattr2Big
	}
	change, err := c.tree.SetXattr(c.caller, c.current.handle, name, value, xattrModes[option])
	c.writeChange(change)
	return statusOf(err)
}

func (c *compound) removeXattr() status {
	name := c.name()
	if result := c.checkXattrs(); result != nfsOK {
		return result
	}
	change, err := c.tree.RemoveXattr(c.caller, c.current.handle, name)
	c.writeChange(change)
	return statusOf(err)
}

// listXattrs counts the names that it has given in its cookie.
func (c *compound) listXattrs() status {
	cookie, maxCount := c.args.Uint64(), c.args.Uint32()
	if result := c.checkXattrs(); result != nfsOK {
		return result
	}
	names, err := c.tree.ListXattrs(c.caller, c.current.handle)
	if err != nil {
		return statusOf(err)
	}
	names = names[min(cookie, uint64(len(names))):]
	const frameBytes = 16 // The cookie, the count and eof.
	space, count := int64(maxCount)-frameBytes, 0
	for ; count < len(names); count++ {
		if space -= int64(4 + rpc.Padded(len(names[count]))); space < 0 {
			break
		}
	}
	if count == 0 && space < 0 {
		return errTooSmall
	}
	c.reply.Uint64(cookie + uint64(count))
	c.reply.Uint32(uint32(count))
	for _, name := range names[:count] {
		c.reply.String(name)
	}
	c.reply.Bool(count == len(names))
	return nfsOK
}

package nfs4

import (
	"bytes"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/gateway/rpc"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/tree"
)

const secinfoParent = 1 // SECINFO_STYLE4_PARENT.

func (c *compound) putRootFH() status {
	c.moveTo(nil, tree.Handle{})
	return nfsOK
}

// putFH is PUTFH: RFC 8881, 18.19. It does no I/O, so it is the next operation that finds a file deleted.
func (c *compound) putFH() status {
	wire := c.args.Opaque(fhSize)
	if c.malformed() {
		return errBadXDR
	}
	if bytes.Equal(wire, rootHandle) {
		return c.putRootFH()
	}
	handle, token, err := access.ParseHandle(wire)
	if err != nil {
		return errBadHandle
	}
	if handle.IsRoot() {
		volume := c.table.ByID(handle.Volume())
		if volume == nil {
			return errStale
		}
		if err := volume.Export().AdmitHandle(c.accessClient(), handle, token); err != nil {
			return c.refuse(volume, err)
		}
	}
	return c.enter(handle)
}

// enter makes a handle the current one, if a grant admits the client to its volume and the volume issued it.
func (c *compound) enter(handle tree.Handle) (result status) {
	id := handle.Volume()
	c.mu.Lock()
	m, checked := c.client.mounts[id], c.files[handle] != nil // An open file's MAC was checked at its OPEN.
	if m != nil {
		m.used = c.now
	}
	c.mu.Unlock()
	if m == nil {
		if m, result = c.newMount(id); result != nfsOK {
			return result
		}
	}
	if !checked && !m.attachment.Tree.Issued(handle) {
		return errStale
	}
	c.moveTo(m, handle)
	return nfsOK
}

func (c *compound) newMount(id store.ID) (*mount, status) {
	volume := c.table.ByID(id)
	if volume == nil {
		return nil, errStale
	}
	if _, err := volume.Export().Admit(c.accessClient()); err != nil {
		return nil, c.refuse(volume, err)
	}
	if !c.canRunOn(id, mayBlock, 0) {
		return nil, wouldBlock
	}
	return c.attach(c.client, volume, c.accessClient())
}

// accessClient describes the caller to gateway/access.
func (c *compound) accessClient() access.Client {
	return access.Client{Protocol: access.NFS4, Address: c.call.Conn.RemoteAddr(), Name: c.client.owner}
}

// refuse reports that the volume does not admit the caller, and returns the status to answer with.
func (c *compound) refuse(volume *access.Volume, reason error) status {
	export := volume.Export()
	c.table.Refused(access.Refusal{
		Client: c.accessClient(), Volume: export.ID, Asked: export.Name, Reason: reason.Error(),
	})
	return refusalStatus(reason)
}

func (c *compound) getFH() status {
	if !c.current.set {
		return errNoFileHandle
	}
	c.reply.Opaque(c.handleBytes(&c.current.handle))
	return nfsOK
}

// handleBytes returns the wire form of a handle of the current volume, or of the server's root if that is current.
func (c *compound) handleBytes(handle *tree.Handle) []byte {
	if c.current.mount == nil {
		return rootHandle
	}
	return c.current.mount.volume.Export().HandleBytes(c.accessClient(), handle)
}

func (c *compound) saveFH() status {
	if !c.current.set {
		return errNoFileHandle
	}
	c.saved = c.current
	return nfsOK
}

func (c *compound) restoreFH() status {
	if !c.saved.set {
		return errNoFileHandle
	}
	c.current, c.hasAttr = c.saved, false
	return nfsOK
}

// checkSaved requires a saved filehandle in the current volume.
func (c *compound) checkSaved() status {
	switch {
	case !c.saved.set:
		return errNoFileHandle
	case c.saved.mount == nil || c.saved.mount.volume != c.current.mount.volume:
		return errXDev
	}
	return nfsOK
}

// lookup is LOOKUP: RFC 8881, 18.13.
func (c *compound) lookup() status {
	name := c.name()
	if c.malformed() {
		return errBadXDR
	}
	handle, attr, err := c.tree.Lookup(c.caller, c.current.handle, name)
	if err == nil {
		c.moveToSeen(handle, &attr)
	}
	return statusOf(err)
}

// lookupParent is LOOKUPP: RFC 8881, 18.14.
func (c *compound) lookupParent() status {
	if c.current.handle == c.tree.Root() {
		return c.putRootFH()
	}
	handle, attr, err := c.tree.Parent(c.caller, c.current.handle)
	if err == nil {
		c.moveToSeen(handle, &attr)
	}
	return statusOf(err)
}

// secinfo is SECINFO: RFC 8881, 18.29.
func (c *compound) secinfo() status {
	if c.current.mount == nil {
		return c.listFlavors(c.lookupVolume())
	}
	return c.listFlavors(c.lookup())
}

// secinfoNoName is SECINFO_NO_NAME: RFC 8881, 18.45.
func (c *compound) secinfoNoName() status {
	style := c.args.Uint32()
	switch {
	case c.malformed() || style > secinfoParent:
		return errBadXDR
	case style != secinfoParent:
		return c.listFlavors(nfsOK)
	case c.current.mount == nil:
		return errNoEnt
	}
	return c.listFlavors(c.lookupParent())
}

// listFlavors answers for a file that was found, and uses up the current filehandle: RFC 8881, 2.6.3.1.1.8.
func (c *compound) listFlavors(found status) status {
	if found == nfsOK {
		c.reply.Uint32(1)
		c.reply.Uint32(uint32(rpc.AuthSys))
		c.current = position{}
	}
	return found
}

package nfs4

import (
	"cmp"
	"encoding/binary"
	"slices"
	"time"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/tree"
)

// The server's root is a read-only directory of the volumes that admit the caller: RFC 8881, 7.3.

// rootHandle differs in its first byte from every handle of store/tree.
var rootHandle = []byte("\x00\x01stowage-root\x00\x00")

const (
	rootFileID  = 1
	firstCookie = 3 // Lower ones are reserved.
)

// rootAttr says that the root has just changed, so that no client caches its entries, which change with the grants.
func rootAttr() tree.Attr {
	now := time.Now()
	return tree.Attr{
		Type: tree.Directory, Mode: 0o555, Links: 2, FileID: rootFileID, Change: uint64(now.UnixNano()),
		Atime: now, Mtime: now, Ctime: now,
	}
}

// entryID is both the cookie and the file ID of a volume's entry, so a listing survives any change.
func entryID(volume store.ID) uint64 {
	return binary.BigEndian.Uint64(volume[:])>>2 + firstCookie
}

// lookupVolume is LOOKUP at the root: what `mount HOST:/NAME` asks.
func (o *handleOps) lookupVolume() status {
	name := o.args.name()
	if o.args.malformed() {
		return errBadXDR
	}
	volume, result := findVolume(o.server.table, o.req.accessClient(), name)
	if result == errAccess {
		// On NFS4ERR_ACCESS, mount.nfs tries every older version and then says "Protocol not supported".
		return errPerm
	} else if result != nfsOK {
		return result
	}
	return o.enter(tree.RootHandle(volume.Export().ID))
}

func findVolume(table *access.Table, client access.Client, name string) (*access.Volume, status) {
	switch {
	case name == "":
		return nil, errInval
	case name == "." || name == "..":
		return nil, errBadName
	case len(name) > tree.MaxNameBytes:
		return nil, errNameTooLong
	}
	volume, err := table.Lookup(client, name)
	if err != nil {
		return nil, refusalStatus(err)
	}
	return volume, nfsOK
}

// openAtRoot is OPEN at the root, which Linux tries before it knows that a name is a directory.
func (o *openOps) openAtRoot() status {
	request, result := o.readOpen()
	switch {
	case result != nfsOK:
		return result
	case request.create:
		return errROFS
	case request.claim == claimNull:
		_, result = findVolume(o.server.table, o.req.accessClient(), request.name)
	}
	return cmp.Or(result, errIsDir)
}

// entryAttrs is what an entry of the root can tell without opening its volume, which would make every
// client that lists the root count as connected to it.
var entryAttrs = bitmapOf(attrType, attrFSID, attrRdattrError, attrMountedOnFileID)

// addVolumes lists the volumes that come after cookie.
func (l *listing) addVolumes(volumes []*access.Volume, cookie uint64) (eof bool) {
	var exports []*access.Export
	for _, volume := range volumes {
		if export := volume.Export(); entryID(export.ID) > cookie {
			exports = append(exports, export)
		}
	}
	slices.SortFunc(exports, func(a, b *access.Export) int { return cmp.Compare(entryID(a.ID), entryID(b.ID)) })
	l.wanted = l.wanted.and(entryAttrs)
	for _, export := range exports {
		entry := tree.Entry{
			Name: export.Name, Cookie: entryID(export.ID), Type: tree.Directory, Handle: tree.RootHandle(export.ID),
		}
		if !l.add(&entry) {
			return false
		}
	}
	return true
}

package nfs4

import (
	"context"
	"time"

	"stowage.dev/stowage/gateway/idmap"
	"stowage.dev/stowage/gateway/rpc"
	"stowage.dev/stowage/store/tree"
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

// attrDecoder turns a fattr4 into changes of a file. Its ACLs are read in acl.go, and its names in owners.go.
type attrDecoder struct {
	req   *request
	args  *arguments
	fh    *filehandles
	vol   *volumeAccess
	place *placement
	users *idmap.Resolver
}

// readChanges reads a fattr4 of attributes to set on a new file of the given kind, or on the current file if that is
// zero.
func (d *attrDecoder) readChanges(kind tree.Type) (changes tree.Changes, given bitmap, result status) {
	given = readBitmap(d.args.Reader)
	values := rpc.NewReader(d.args.Opaque(maxMessageBytes))
	switch {
	case d.args.malformed():
		return changes, given, errBadXDR
	case !given.without(d.fh.current.supportedAttrs(d.req.minor)).empty():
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
		result = d.readChange(ctx, &values, a, kind, &changes)
		if a == attrOwner && result == errBadOwner && kind != 0 && d.vol.caller.UID != 0 {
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

func (d *attrDecoder) readChange(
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
		field, result = tree.SetACL|tree.SetDefaultACL, d.readACL(ctx, r, kind, changes)
	case attrOwner:
		field = tree.SetUID
		changes.UID, result = d.parseOwner(ctx, string(r.Opaque(opaqueLimit)), false)
	case attrOwnerGroup:
		field = tree.SetGID
		changes.GID, result = d.parseOwner(ctx, string(r.Opaque(opaqueLimit)), true)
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

package nfs4

import (
	"context"
	"errors"
	"math"
	"strconv"
	"strings"

	"stowage.dev/stowage/gateway/idmap"
	"stowage.dev/stowage/store/tree"
)

// These names mean the same on every client.
var (
	commonUsers  = map[string]uint32{"root": 0, "nobody": tree.Nobody}
	commonGroups = map[string]uint32{"root": 0, "nobody": tree.Nobody, "nogroup": tree.Nobody}
)

// macOSGroups holds the groups that every Mac has, and that have other numbers on Linux. A name without a domain
// is taken to be from a Mac, since Linux always adds one.
var macOSGroups = map[string]uint32{"wheel": 0, "staff": 20, "admin": 80}

// parseOwner returns the ID of a user or a group, given as a number, a name or NAME@DOMAIN: RFC 8881, 5.9. Any domain
// is accepted, since AUTH_SYS lets a client claim any ID anyway.
func (d *attrDecoder) parseOwner(ctx context.Context, text string, group bool) (uint32, status) {
	name, domain, scoped := strings.Cut(text, "@")
	if scoped && domain == "" { // A special identifier, such as INTERACTIVE@.
		return 0, errBadOwner
	}
	if id, err := strconv.ParseUint(name, 10, 32); err == nil {
		if id == math.MaxUint32 { // To chown, it means "as is".
			return 0, errBadOwner
		}
		return uint32(id), nfsOK
	}
	common, lookUp := commonUsers, d.users.UserID
	if group {
		common, lookUp = commonGroups, d.users.GroupID
	}
	if id, ok := common[name]; ok {
		return id, nfsOK
	}
	if id, ok := macOSGroups[name]; ok && group && !scoped {
		return id, nfsOK
	}
	if !d.place.canRun(d.fh.volumeID(), mayBlock, 0) {
		return 0, wouldBlock
	}
	switch id, err := lookUp(ctx, name); {
	case errors.Is(err, idmap.ErrUnknown):
		return 0, errBadOwner
	case err != nil:
		return 0, errDelay
	default:
		return id, nfsOK
	}
}

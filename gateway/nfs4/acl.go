package nfs4

import (
	"context"
	"errors"

	"stowage.dev/stowage/gateway/nfs4/ace"
	"stowage.dev/stowage/gateway/rpc"
	"stowage.dev/stowage/store/acl"
	"stowage.dev/stowage/store/tree"
)

const (
	// maxACEs is enough for an ALLOW and a DENY for each entry of an ACL and of a default ACL.
	maxACEs = 4 * acl.MaxEntries

	supportsAllowAndDeny = 0x3 // ACL4_SUPPORT_ALLOW_ACL and ACL4_SUPPORT_DENY_ACL.
)

// specialNames holds the special identifiers that have a POSIX equivalent: RFC 8881, 6.2.1.5.
var specialNames = map[acl.Tag]string{acl.Owner: "OWNER@", acl.OwningGroup: "GROUP@", acl.Other: "EVERYONE@"}

// hasACLs reports whether the filesystem at p has ACLs. The server's root shows that of its mode.
func (p *position) hasACLs() bool { return p.mount == nil || p.mount.attachment.Tree.SupportsACLs() }

func writeACL(w *rpc.Writer, aces []ace.ACE) {
	w.Uint32(uint32(len(aces)))
	for _, a := range aces {
		w.Uint32(uint32(a.Type))
		w.Uint32(uint32(a.Flags))
		w.Uint32(uint32(a.Mask))
		if name, special := specialNames[a.Who.Tag]; special {
			w.String(name)
		} else {
			writeID(w, a.Who.ID)
		}
	}
}

// readACL reads a fattr4_acl for a new file of the given kind, or for the current file if that is zero.
func (d *attrDecoder) readACL(ctx context.Context, r *rpc.Reader, kind tree.Type, changes *tree.Changes) status {
	count := r.Uint32()
	if count > maxACEs {
		return errFBig // As on Linux's server.
	}
	var aces []ace.ACE
	for range count {
		a := ace.ACE{Type: ace.Type(r.Uint32()), Flags: ace.Flags(r.Uint32()), Mask: ace.Mask(r.Uint32())}
		name := string(r.Opaque(opaqueLimit))
		if r.Err() != nil {
			return errBadXDR
		}
		var result status
		if a.Who, result = d.parseWho(ctx, name, a.Flags&ace.IdentifierGroup != 0); result != nfsOK {
			return result
		}
		aces = append(aces, a)
	}
	if kind == 0 {
		attr, err := d.vol.tree.GetAttr(d.fh.current.handle)
		if err != nil {
			return statusOf(err)
		}
		kind = attr.Type
	}
	var err error
	switch changes.ACL, changes.DefaultACL, err = ace.ToPOSIX(aces, kind == tree.Directory); {
	case errors.Is(err, ace.ErrTooLarge):
		return errFBig
	case err != nil, kind == tree.Symlink && !changes.ACL.Minimal():
		return errAttrNotSupp // RFC 8881, 6.2.1.
	}
	return nfsOK
}

func (d *attrDecoder) parseWho(ctx context.Context, name string, group bool) (ace.Who, status) {
	for tag, special := range specialNames {
		if name == special {
			return ace.Who{Tag: tag}, nfsOK
		}
	}
	who := ace.Who{Tag: acl.User}
	if group {
		who.Tag = acl.Group
	}
	var result status
	who.ID, result = d.parseOwner(ctx, name, group)
	return who, result
}

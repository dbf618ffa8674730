package smb

import (
	"context"
	"fmt"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/store/tree"
)

// A read-only share refuses deletes too, and so does one whose share ACL lacks FILE_WRITE_DATA. So a volume that is
// over its limits gets a share ACL that lacks only FILE_APPEND_DATA and FILE_WRITE_EA. Those are part of GENERIC_WRITE,
// so Samba refuses an ordinary open for writing, and allows one for deleting. A client can still write by asking for
// less, so a volume that goes on growing becomes read-only after all.
const (
	fileAllAccess  = 0x1f01ff // MS-SMB2, 2.2.13.1.1.
	fileAppendData = 0x000004
	fileWriteEA    = 0x000010
	deleteOnlyMask = fileAllAccess &^ (fileAppendData | fileWriteEA)

	everyoneSID = "S-1-1-0"
)

// growthAllowance is how much a volume may grow while it only allows deletes, which covers other writers' last data.
var growthAllowance = tree.Usage{Bytes: 16 << 20, Inodes: 256}

// fullState says how writes are blocked on a volume that is over its limits. Gateway.mu guards it.
type fullState struct {
	aclName  string      // The name under which Samba holds the share ACL, or "".
	ceiling  *tree.Usage // Set by the first measurement after writers were closed.
	outgrown bool        // The volume has exceeded its ceiling.
}

// note takes a measurement that began while writers were closed, and reports whether the volume has just outgrown
// its ceiling.
func (f *fullState) note(used tree.Usage) bool {
	if f.aclName == "" || f.outgrown {
		return false
	}
	if f.ceiling == nil {
		f.ceiling = &tree.Usage{Bytes: used.Bytes + growthAllowance.Bytes, Inodes: used.Inodes + growthAllowance.Inodes}
	}
	f.outgrown = used.Bytes > f.ceiling.Bytes || used.Inodes > f.ceiling.Inodes
	return f.outgrown
}

// allowsDeletes reports whether the share ACL is what blocks the writes to a volume that is over its limits.
func (f *fullState) allowsDeletes(export *access.Export) bool {
	return f.aclName == export.Name && !f.outgrown
}

// updateShareACL sets or removes a volume's share ACL. Samba reads it at each tree connect.
func (g *Gateway) updateShareACL(ctx context.Context, volume *access.Volume) error {
	g.mu.Lock()
	s := g.shares[volume.Export().ID]
	g.mu.Unlock()
	if s == nil {
		return nil
	}
	s.changingACL.Lock()
	defer s.changingACL.Unlock()
	g.mu.Lock()
	export, has, wanted := volume.Export(), s.full.aclName, ""
	if shared(export) && s.over(export) && checkNames(export) == nil {
		wanted = export.Name
	}
	g.mu.Unlock()
	if has == wanted {
		return nil
	}
	record := func(name string) {
		g.mu.Lock()
		defer g.mu.Unlock()
		s.full = fullState{aclName: name}
	}
	if has != "" {
		if err := g.smbd.setShareACL(ctx, has, fileAllAccess); err != nil {
			return err
		}
		record("")
	}
	if wanted != "" {
		if err := g.smbd.setShareACL(ctx, wanted, deleteOnlyMask); err != nil {
			g.Log.Warn("a full volume is read-only, and allows no deletes over SMB", "volume", wanted, "cause", err)
		} else {
			record(wanted)
		}
	}
	return nil
}

func (s *supervisor) setShareACL(ctx context.Context, name string, mask uint32) error {
	ctx, cancel := context.WithTimeout(ctx, controlTimeout)
	defer cancel()
	entry := fmt.Sprintf("%s:ALLOWED/0/0x%08x", everyoneSID, mask)
	if output, err := s.command(ctx, "sharesec", "--force", "--replace", entry, name).CombinedOutput(); err != nil {
		return fmt.Errorf("set the ACL of share %q: %w: %s", name, err, output)
	}
	return nil
}

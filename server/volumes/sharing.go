package volumes

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"strings"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/store/pool"
	"stowage.dev/stowage/store/tree"
)

// Users is what volumes need to know of the people who sign in over SMB.
type Users interface {
	Lookup(name string) (access.User, bool)
}

// sharing holds the rules for a volume's protocols, users, owner and mode. It edits records, and commits none.
type sharing struct {
	users Users
	smb   *Endpoint
}

// requestedOwnership returns what a request to create a volume says of its users and its top directory.
func requestedOwnership(request api.CreateVolume) record.Ownership {
	return record.Ownership{SMBUsers: request.SMBUsers, RootOwner: request.Owner, RootMode: request.Mode}
}

// defaultProtocols returns the protocols of a request. A volume that is meant for people gets SMB alone unless the
// request says otherwise, because over NFS each granted host could act as any of them.
func defaultProtocols(request api.CreateVolume, inherited record.Ownership) []api.Protocol {
	forPeople := len(request.SMBUsers) > 0 || inherited.Private() || request.TimeMachine
	if len(request.Protocols) == 0 && forPeople && request.Type == api.TypeFile {
		return []api.Protocol{api.ProtocolSMB}
	}
	return request.Protocols
}

// setProtocols gives r its protocols, and the SMB settings that go with them. A nil encrypt leaves the setting for SMB
// encryption as it is.
func (s sharing) setProtocols(r *record.Volume, typed []api.Protocol, encrypt *bool) error {
	protocols, err := api.CleanProtocols(r.Kind().Type(), typed)
	if err != nil {
		return err
	}
	wasShared := r.Serves(api.ProtocolSMB)
	if r.Protocols = protocols; encrypt != nil {
		r.SMBEncrypt = *encrypt
	}
	switch {
	case !r.Serves(api.ProtocolSMB) && encrypt != nil && *encrypt:
		return report.Invalid("smb_encrypt",
			"volume %q is not shared over SMB, so there is nothing to encrypt; add smb to its protocols", r.Name)
	case !r.Serves(api.ProtocolSMB):
		r.SMBPassword = "" // SMBEncrypt stays, so that sharing the volume again does not drop it unseen.
	case !wasShared && s.smb.Port == 0:
		return api.Errorf(api.CodePrecondition,
			"volume %q cannot be shared over SMB, which is off; start the server with --smb :445",
			r.Name).At("protocols")
	case !wasShared:
		r.SMBPassword, r.SMBNativeNames = rand.Text(), true
		return record.CheckShareName(r.Name, "protocols")
	}
	return nil
}

// initSharing gives a new record the users, the owner and the mode of a request.
func (s sharing) initSharing(r *record.Volume, request api.CreateVolume) error {
	given := requestedOwnership(request)
	err := s.setOwnership(r, given)
	if request.From == "" && request.AdoptPath == "" {
		s.defaultPermissions(r)
	}
	return cmp.Or(err, setTimeMachine(r, request.TimeMachine))
}

// updateSharing gives r the users, the owner and the mode of a request, and reports whether a manifest must be written.
func (s sharing) updateSharing(r *record.Volume, onDisk *pool.Pool, request api.UpdateVolume) (bool, error) {
	old, given := *r, record.Ownership{SMBUsers: r.SMBUsers, RootOwner: request.Owner, RootMode: request.Mode}
	if request.SMBUsers != nil {
		given.SMBUsers = *request.SMBUsers
	}
	if err := s.setOwnership(r, given); err != nil {
		return false, err
	}
	if r.Private() && !old.Private() && r.AdoptedPath == "" {
		s.defaultPermissions(r)
	}
	if request.TimeMachine != nil && *request.TimeMachine != r.TimeMachine {
		if err := cmp.Or(setTimeMachine(r, *request.TimeMachine), checkTimeMachine(r, onDisk)); err != nil {
			return false, err
		}
	}
	return r.Pending != old.Pending || r.TimeMachine != old.TimeMachine || r.RootOwner != old.RootOwner ||
		r.RootMode != old.RootMode || !slices.Equal(r.SMBUsers, old.SMBUsers), nil
}

// setOwnership replaces r's users by those in given, and its owner and its mode if given has them.
func (s sharing) setOwnership(r *record.Volume, given record.Ownership) error {
	given, err := given.Clean()
	if err == nil {
		err = s.checkOwnership(r, given)
	}
	if err != nil {
		return err
	}
	if given.RootOwner != "" {
		r.Pending |= record.PendingOwner
	}
	if given.RootMode != "" {
		r.Pending |= record.PendingMode
	}
	r.SetOwnership(given.Or(record.Ownership{RootOwner: r.RootOwner, RootMode: r.RootMode}))
	return nil
}

func (s sharing) checkOwnership(r *record.Volume, given record.Ownership) error {
	added := slices.DeleteFunc(slices.Clone(given.SMBUsers), func(entry string) bool {
		return slices.Contains(r.SMBUsers, entry)
	})
	field := "mode"
	if len(added) > 0 {
		field = "smb_users"
	} else if given.RootOwner != "" {
		field = "owner"
	} else if given.RootMode == "" {
		return nil
	}
	if err := r.Kind().CheckOwnership(r, field); err != nil {
		return err
	}
	const ownerAccess = 0o700
	switch mode, _ := api.ParseMode(given.RootMode); {
	case !tree.Privileged() && field != "mode":
		return api.Errorf(api.CodePrecondition, "volume %q cannot have users or an owner, because the appliance runs "+
			"without root, so every client acts as the appliance's own user; run it as root", r.Name).At(field)
	case !tree.Privileged() && mode&ownerAccess != ownerAccess:
		return report.Invalid(field, "volume %q cannot have the mode %s, which would lock out the appliance itself, "+
			"since it runs without root; give the owner all rights, as in 0750", r.Name, given.RootMode)
	}
	for _, entry := range added {
		_, isGroup := api.SMBGroup(entry)
		if _, known := s.users.Lookup(entry); !known && !isGroup {
			return report.Invalid(field, "volume %q cannot admit %q, because there is no such user; "+
				"run `stowage user create` first", r.Name, entry)
		}
	}
	return nil
}

// defaultPermissions gives a volume that has just become private an owner and a mode, unless it has them. It goes to
// the first user that it names, and to the first group that it names or that all its users are in.
func (s sharing) defaultPermissions(r *record.Volume) {
	if !r.Private() {
		return
	}
	var users []access.User
	var groups []uint32
	for _, entry := range r.SMBUsers {
		if gid, isGroup := api.SMBGroup(entry); isGroup {
			groups = append(groups, gid)
		} else if user, known := s.users.Lookup(entry); known {
			users = append(users, user)
		}
	}
	var first access.User // Root, if the volume names only groups.
	if len(users) > 0 {
		first = users[0]
		for _, gid := range append([]uint32{first.GID}, first.Groups...) {
			if !slices.ContainsFunc(users, func(user access.User) bool { return !user.InGroup(gid) }) {
				groups = append(groups, gid)
			}
		}
	}
	groups = append(groups, first.GID)
	r.Ownership = r.Or(record.Ownership{
		RootOwner: api.FormatOwner(first.UID, groups[0]), RootMode: api.FormatMode(record.PrivateMode),
	})
	r.Pending |= record.PendingPrivacy
}

func setTimeMachine(r *record.Volume, on bool) error {
	if r.TimeMachine = on; on && !r.Serves(api.ProtocolSMB) {
		return report.Invalid("time_machine",
			"volume %q is not shared over SMB, which Time Machine needs; use a file volume with that protocol", r.Name)
	}
	return nil
}

func checkTimeMachine(r *record.Volume, onDisk *pool.Pool) error {
	if r.TimeMachine && !onDisk.Info().Capabilities.Xattrs {
		return api.Errorf(api.CodePrecondition, "volume %q cannot be a Time Machine target, because its pool has no "+
			"extended attributes; mount the pool with user_xattr, or choose another", r.Name).At("time_machine")
	}
	return nil
}

// reportSharing records what an update has changed of a volume's users, owner, mode and Time Machine.
func (s *Service) reportSharing(ctx context.Context, v *catalog.Volume, old, r *record.Volume) {
	switch {
	case old.Private() && !r.Private():
		s.Report.Warn(ctx, v.Subject(), "volume.shared",
			"is no longer private: its grants don't squash root, and over SMB its one password acts as root")
	case !slices.Equal(old.SMBUsers, r.SMBUsers):
		s.Report.Info(ctx, v.Subject(), "volume.changed", "is private to %s", strings.Join(r.SMBUsers, ", "))
	}
	if r.Pending&record.PendingPermissions != 0 {
		s.Report.Info(ctx, v.Subject(), "volume.changed", "has the owner %s and the mode %s",
			cmp.Or(r.RootOwner, "that it had"), cmp.Or(r.RootMode, "that it had"))
	}
	if r.TimeMachine && !old.TimeMachine {
		s.Report.Info(ctx, v.Subject(), "volume.changed", "is now a Time Machine target")
	} else if old.TimeMachine && !r.TimeMachine {
		s.Report.Info(ctx, v.Subject(), "volume.changed", "is no longer a Time Machine target")
	}
}

// sameSharing reports whether a volume has the users, the owner and the mode that a repeated create asks for. A clone
// may have inherited those that the request leaves out.
func sameSharing(request api.CreateVolume, has *record.Volume) bool {
	wanted, _ := requestedOwnership(request).Clean() // The request has been validated.
	if !wanted.Private() && has.Private() && has.Source == nil {
		return false
	}
	wanted = wanted.Or(has.Ownership)
	return slices.Equal(slices.Sorted(slices.Values(wanted.SMBUsers)), slices.Sorted(slices.Values(has.SMBUsers))) &&
		wanted.RootOwner == has.RootOwner && wanted.RootMode == has.RootMode && request.TimeMachine == has.TimeMachine
}

// describeSharing adds to a volume's view whose it is.
func (s sharing) describeSharing(r *record.Volume, view *api.Volume) {
	view.SMBUsers, view.Owner, view.Mode = slices.Clone(r.SMBUsers), r.RootOwner, r.RootMode
	view.TimeMachine, view.LockedOut = r.TimeMachine, s.lockedOut(r)
	for i, grant := range view.Grants {
		view.Grants[i] = r.Effective(grant)
	}
	if r.Private() && view.SMB != nil {
		view.SMB.User = ""
	}
}

// lockedOut returns the users and groups of a volume that its owner and mode don't let into its top directory.
func (s sharing) lockedOut(r *record.Volume) (entries []string) {
	uid, gid, ownerErr := api.ParseOwner(r.RootOwner)
	mode, modeErr := api.ParseMode(r.RootMode)
	if ownerErr != nil || modeErr != nil {
		return nil
	}
	for _, entry := range r.SMBUsers {
		user, known := s.users.Lookup(entry)
		group, isGroup := api.SMBGroup(entry)
		search := uint32(0o001)
		if known && user.UID == uid {
			search = 0o100
		} else if known && user.InGroup(gid) || isGroup && group == gid {
			search = 0o010
		}
		if (known || isGroup) && mode&search == 0 {
			entries = append(entries, entry)
		}
	}
	return entries
}

// BySMBUser returns the names of the volumes that have each user or group in their SMB users.
func (s *Service) BySMBUser() map[string][]string {
	names := map[string][]string{}
	for _, v := range s.Catalog.Live() {
		r := v.Record()
		for _, entry := range r.SMBUsers {
			names[entry] = append(names[entry], r.Name)
		}
	}
	return names
}

package record

import (
	"cmp"
	"crypto/rand"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store/pool"
	"stowage.dev/stowage/store/tree"
)

// PrivateMode is the mode that the top directory of a private volume starts with.
const PrivateMode = 0o770

// PendingPermissions is all the pending work that concerns the top directory.
const PendingPermissions = PendingPrivacy | PendingOwner | PendingMode

// Ownership says who owns a file volume, and who may use it over SMB.
type Ownership struct {
	// SMBUsers holds the names of users, and groups as @GID. A volume that has any is private.
	SMBUsers []string `json:"smb_users,omitempty"`
	// RootOwner and RootMode are what the top directory was last given, in the API's form. Its owner can change them.
	RootOwner string `json:"root_owner,omitempty"`
	RootMode  string `json:"root_mode,omitempty"`
}

// Private reports whether the volume names its users. It then has no SMB password, and its grants squash root.
func (o Ownership) Private() bool { return len(o.SMBUsers) > 0 }

// NeedsRoot says why a private volume can't be served by a process that can't act as its users, or returns "".
func (o Ownership) NeedsRoot() string {
	if !o.Private() || tree.Privileged() {
		return ""
	}
	return "it is private, and an appliance that runs without root can't keep users apart; run it as root, " +
		`or share the volume by setting --smb-users ""`
}

// Clean validates the settings, and puts them in canonical form.
func (o Ownership) Clean() (_ Ownership, err error) {
	if o.RootOwner != "" {
		uid, gid, err := api.ParseOwner(o.RootOwner)
		if err != nil {
			return o, err
		}
		o.RootOwner = api.FormatOwner(uid, gid)
	}
	if o.RootMode != "" {
		mode, err := api.ParseMode(o.RootMode)
		if err != nil {
			return o, err
		}
		o.RootMode = api.FormatMode(mode)
	}
	o.SMBUsers, err = api.CleanSMBUsers(o.SMBUsers)
	return o, err
}

// Or fills in the settings that o lacks from other.
func (o Ownership) Or(other Ownership) Ownership {
	if !o.Private() {
		o.SMBUsers = other.SMBUsers
	}
	o.RootOwner, o.RootMode = cmp.Or(o.RootOwner, other.RootOwner), cmp.Or(o.RootMode, other.RootMode)
	return o
}

// SetOwnership gives the volume its users, and creates or drops its SMB password to match them.
func (r *Volume) SetOwnership(o Ownership) {
	if r.Ownership = o; o.Private() || !r.Serves(api.ProtocolSMB) {
		r.SMBPassword = ""
	} else if r.SMBPassword == "" {
		r.SMBPassword = rand.Text()
	}
}

// Effective returns a grant with the rights that it gives on this volume.
func (r *Volume) Effective(grant api.Grant) api.Grant {
	grant.RootSquash = grant.RootSquash || r.Private() && !grant.NoRootSquash
	return grant
}

// RootPermissions returns what the top directory must have, given what it has now.
//
// An owner or a mode that a request has just given is applied as it is. Otherwise the directory keeps what its owner
// chose, unless it dates from before the volume became private, as the data of a restore or a clone can. So a private
// volume's directory gives others no more than RootMode does, and passes from root to RootOwner.
func (r *Volume) RootPermissions(now pool.RootPermissions) pool.RootPermissions {
	uid, gid, err := api.ParseOwner(r.RootOwner)
	if err == nil && (r.Pending&PendingOwner != 0 || r.Private() && now.UID == 0) {
		now.UID, now.GID = uid, gid
	}
	const others = 0o007
	if mode, err := api.ParseMode(r.RootMode); err == nil && r.Pending&PendingMode != 0 {
		now.Mode = mode
	} else if err == nil && r.Private() {
		now.Mode &^= others &^ mode
	}
	return now
}

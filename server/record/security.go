package record

import (
	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/report"
)

// Security is what a volume requires of its clients besides a grant. A clone requires the same.
type Security struct {
	CHAP       bool `json:"chap,omitempty"`
	SMBEncrypt bool `json:"smb_encrypt,omitempty"`
	Ownership
	// PrivateUseNames says that SMB clients may have stored names that only work without SMBNativeNames.
	PrivateUseNames bool `json:"private_use_names,omitempty"`
}

// Security returns what the volume requires.
func (r *Volume) Security() Security {
	return Security{
		CHAP: r.CHAP != nil, SMBEncrypt: r.SMBEncrypt, Ownership: r.Ownership,
		PrivateUseNames: r.Serves(api.ProtocolSMB) && !r.SMBNativeNames,
	}
}

// Inherit makes a clone require what its source does. CHAP gets new secrets. If the clone is not shared over SMB,
// encryption applies once it is. The clone of a private volume is private, by default to the same users.
func (r *Volume) Inherit(from Security) error {
	r.SMBEncrypt = r.SMBEncrypt || from.SMBEncrypt
	r.SMBNativeNames = r.SMBNativeNames && !from.PrivateUseNames
	r.SetOwnership(r.Or(from.Ownership))
	if from.CHAP {
		return r.SetCHAP(true, nil)
	}
	return nil
}

// SetCHAP turns CHAP on or off. Turning it on keeps the credentials that the volume has, except those in chosen, which
// may be nil.
func (r *Volume) SetCHAP(on bool, chosen *api.ChosenCHAP) error {
	switch {
	case !on && chosen != nil:
		return report.Invalid("chap", "volume %q cannot both lose CHAP and get CHAP credentials; give one", r.Name)
	case !on:
		r.CHAP = nil
	case r.CHAP == nil:
		if err := r.Kind().EnableCHAP(r); err != nil {
			return err
		}
	}
	if chosen == nil {
		return nil
	}
	next, err := chosen.Over(*r.CHAP)
	r.CHAP = &next
	return err
}

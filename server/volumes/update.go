package volumes

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"unicode"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/pool"
)

// UpdateVolume resizes a volume, in use or not, or changes its labels or protocols.
func (m *Manager) UpdateVolume(ctx context.Context, ref string, request api.UpdateVolume) (api.Volume, error) {
	grown := make(chan struct{}, 1)
	v, err := m.change(ctx, ref, func(ctx context.Context, v *volume) error {
		before := v.record.Load().promisedBytes()
		err := m.update(ctx, v, request)
		if v.record.Load().promisedBytes() > before {
			nudge(grown)
		}
		return err
	})
	if err == nil && len(grown) > 0 {
		m.keepPromises(ctx, v.site)
	}
	return m.show(ctx, v, err)
}

func (m *Manager) update(ctx context.Context, v *volume, request api.UpdateVolume) error {
	p, err := m.requireReady(v)
	if err != nil {
		return err
	}
	old, r := v.current(), v.current()
	if request.Labels != nil {
		if r.Labels, err = cleanLabels(*request.Labels); err != nil {
			return err
		}
	}
	if len(request.Protocols) > 0 || request.SMBEncrypt != nil {
		if len(request.Protocols) == 0 {
			request.Protocols = r.Protocols
		}
		if err := m.setProtocols(&r, request.Protocols, request.SMBEncrypt); err != nil {
			return err
		}
	}
	checks, err := m.setLimits(v, p, &r, request)
	if err != nil {
		return err
	}
	resized := r.SizeBytes != old.SizeBytes || r.InodeLimit != old.InodeLimit
	changed := !maps.Equal(r.Labels, old.Labels) || !slices.Equal(r.Protocols, old.Protocols) || r.SMBEncrypt != old.SMBEncrypt
	if resized {
		r.pending |= pendingResize
	}
	if resized || changed || r.OwnInodes != old.OwnInodes {
		r.pending |= pendingManifest
		if err := m.commit(v, r, checks...); err != nil {
			return err
		}
	}
	err = m.settle(ctx, v)
	if resized && v.record.Load().SizeBytes == r.SizeBytes {
		m.note(ctx, v.subject(), "volume.resized", "was resized from %s to %s", describeLimits(&old, &r), describeLimits(&r, &old))
	}
	if changed {
		m.note(ctx, v.subject(), "volume.changed", "had its labels or protocols changed, and is served over %v", r.Protocols)
	}
	return err
}

// describeLimits words r's limits so that they can be told from other's.
func describeLimits(r, other *record) string {
	size := api.FormatSize(r.SizeBytes)
	if r.SizeBytes != other.SizeBytes && size == api.FormatSize(other.SizeBytes) {
		size = fmt.Sprintf("%d bytes", r.SizeBytes)
	}
	if r.OwnInodes && r.InodeLimit != 0 {
		return fmt.Sprintf("%s and %d inodes", size, r.InodeLimit)
	}
	return size
}

// setLimits gives r the size and the limit of inodes that request asks for, and returns the checks that go with them.
func (m *Manager) setLimits(v *volume, p *pool.Pool, r *record, request api.UpdateVolume) (checks []check, err error) {
	old := *r
	if request.SizeBytes != nil {
		if r.SizeBytes, err = cleanSize(r.kind(), *request.SizeBytes); err != nil {
			return nil, err
		}
	}
	if request.InodeLimit != nil {
		if err := checkInodeLimit(r.kind(), *request.InodeLimit); err != nil {
			return nil, err
		}
		r.InodeLimit, r.OwnInodes = *request.InodeLimit, true
	}
	if r.Type == pool.Block && r.SizeBytes < old.SizeBytes {
		return nil, api.Errorf(api.CodeOutOfRange, "volume %q is a disk of %s, and shrinking it would cut off its data; copy the data to a smaller volume instead",
			r.Name, api.FormatSize(old.SizeBytes)).At("size_bytes")
	}
	var used pool.Usage
	if r.SizeBytes < old.SizeBytes || r.InodeLimit != old.InodeLimit && (r.InodeLimit < old.InodeLimit || old.InodeLimit == 0) {
		if used, err = p.Remeasure(v.site.life, old.Manifest); err != nil {
			return nil, err
		}
	}
	if r.Type == pool.File && !r.OwnInodes && r.SizeBytes != old.SizeBytes {
		if r.InodeLimit = max(derivedInodeLimit(r.SizeBytes), used.Inodes); r.SizeBytes > old.SizeBytes {
			r.InodeLimit = max(r.InodeLimit, old.InodeLimit)
		}
	}
	switch {
	case used.Bytes > r.SizeBytes:
		return nil, api.Errorf(api.CodeOutOfRange, "volume %q holds %s, which is more than %s; delete files first, or give a larger size",
			r.Name, api.FormatSize(used.Bytes), api.FormatSize(r.SizeBytes)).At("size_bytes")
	case used.Inodes > r.InodeLimit && r.InodeLimit != 0:
		return nil, api.Errorf(api.CodeOutOfRange, "volume %q holds %d files, which is more than %d; delete some first, or give a larger limit",
			r.Name, used.Inodes, r.InodeLimit).At("inode_limit")
	case r.promisedBytes() <= old.promisedBytes():
		return nil, nil
	}
	fits, err := m.roomFor(v.subject(), p, r.SizeBytes-old.SizeBytes, "clone the volume into another")
	return []check{fits}, err
}

// setProtocols gives r its protocols, and what goes with them. Encrypt may be nil.
func (m *Manager) setProtocols(r *record, typed []api.Protocol, encrypt *bool) error {
	protocols, err := cleanProtocols(r.kind(), typed)
	if err != nil {
		return err
	}
	wasShared := r.serves(api.ProtocolSMB)
	if r.Protocols = protocols; encrypt != nil {
		r.SMBEncrypt = *encrypt
	}
	switch {
	case !r.serves(api.ProtocolSMB) && encrypt != nil && *encrypt:
		return invalid("smb_encrypt", "volume %q is not shared over SMB, so there is nothing to encrypt; add smb to its protocols", r.Name)
	case !r.serves(api.ProtocolSMB):
		r.SMBPassword, r.SMBEncrypt = "", false
	case !wasShared && m.config.SMBPort == 0:
		return api.Errorf(api.CodePrecondition, "volume %q cannot be shared over SMB, which is off; start the server with --smb :445", r.Name).At("protocols")
	case !wasShared:
		r.SMBPassword = rand.Text()
		return checkShareName(r.Name, "protocols")
	}
	return nil
}

// RotatePassword gives a volume a new SMB password or new CHAP secrets, and returns it with them. Clients
// need them from their next login on.
func (m *Manager) RotatePassword(ctx context.Context, ref string) (api.Volume, error) {
	v, err := m.change(ctx, ref, func(ctx context.Context, v *volume) error {
		if _, err := m.requireReady(v); err != nil {
			return err
		}
		r := v.current()
		switch {
		case r.CHAP != nil:
			r.CHAP = newCHAP(v.id)
		case r.serves(api.ProtocolSMB):
			r.SMBPassword = rand.Text()
		default:
			return api.Errorf(api.CodePrecondition, "volume %q has no password; only one with CHAP or shared over SMB has", r.Name)
		}
		r.pending |= pendingManifest
		if err := m.commit(v, r); err != nil {
			return err
		}
		m.note(ctx, v.subject(), "volume.rotated", "has new secrets")
		return m.fenceAndSettle(ctx, v)
	})
	return m.showSecrets(ctx, v, err)
}

func newCHAP(id store.ID) *api.CHAP {
	return &api.CHAP{User: id.String(), Secret: newCHAPSecret(), TargetUser: "stowage-" + id.String(), TargetSecret: newCHAPSecret()}
}

// newCHAPSecret fills the 16 characters that Windows allows. The first is a letter, so that no program
// takes the secret for an option or a number.
func newCHAPSecret() string {
	for {
		var random [12]byte
		rand.Read(random[:])
		if secret := base64.RawURLEncoding.EncodeToString(random[:]); unicode.IsLetter(rune(secret[0])) {
			return secret
		}
	}
}

package pool

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/lustre"
)

const handleKeyBytes = 32

// Type tells a disk from a shared folder.
type Type string

// The types of volume.
const (
	Block Type = "block"
	File  Type = "file"
)

// Manifest is all that is needed to serve a volume again on a fresh machine.
type Manifest struct {
	ID          store.ID       `json:"id"`
	Name        string         `json:"name"`
	Type        Type           `json:"type"`
	SizeBytes   int64          `json:"size_bytes"`
	InodeLimit  int64          `json:"inode_limit,omitempty"`
	ProjectID   uint32         `json:"project_id,omitempty"`   // From [Pool.ClaimProject]. An adopted volume has none.
	HandleKey   []byte         `json:"handle_key,omitempty"`   // From [NewHandleKey]. A file volume needs one.
	AdoptedPath string         `json:"adopted_path,omitempty"` // From [Pool.Inspect].
	Stripes     lustre.Stripes `json:"stripes,omitzero"`
	// Generation counts how often the manifest has been rewritten. The caller raises it with each change, and can
	// then tell whether a copy of the manifest is out of date.
	Generation int64 `json:"generation,omitempty"`
	// OutsideWriters says that Samba or Lustre clients write to the folder, past the gateway's count.
	OutsideWriters bool       `json:"outside_writers,omitempty"`
	CreatedAt      time.Time  `json:"created_at"`
	DeletedAt      *time.Time `json:"deleted_at,omitempty"` // Set while the volume is in the trash.
	// Settings is the caller's: labels, grants, secrets and the like. The pool only keeps it.
	Settings json.RawMessage `json:"settings,omitempty"`
}

// Snapshot is a snapshot's manifest. It lies apart from its volume, and outlives it.
type Snapshot struct {
	ID         store.ID        `json:"id"`
	Name       string          `json:"name"`
	VolumeID   store.ID        `json:"volume_id"`
	Type       Type            `json:"type"`
	SizeBytes  int64           `json:"size_bytes"`
	InodeLimit int64           `json:"inode_limit,omitempty"`
	Stripes    lustre.Stripes  `json:"stripes,omitzero"` // The volume's layout, for clones of the snapshot.
	UsedBytes  int64           `json:"used_bytes"`       // [Job.Run] sets it on disk.
	CreatedAt  time.Time       `json:"created_at"`
	Settings   json.RawMessage `json:"settings,omitempty"`
}

func (Manifest) formatVersion() int { return 2 }
func (Snapshot) formatVersion() int { return 2 }

// NewHandleKey returns the secret that signs a file volume's handles.
func NewHandleKey() []byte {
	key := make([]byte, handleKeyBytes)
	rand.Read(key)
	return key
}

// manifest is a [Manifest] or a [Snapshot].
type manifest interface {
	document
	// validate checks it as the manifest of the folder that id names.
	validate(id store.ID) error
}

func validateCommon(folder, id store.ID, kind Type, sizeBytes, inodeLimit int64) error {
	switch {
	case id != folder:
		return fmt.Errorf("it is that of %s", id)
	case kind != Block && kind != File:
		return fmt.Errorf("its type is %.20q", kind)
	case sizeBytes <= 0 || inodeLimit < 0:
		return fmt.Errorf("its size is %d bytes and %d inodes", sizeBytes, inodeLimit)
	}
	return nil
}

func (m Manifest) validate(id store.ID) error {
	switch {
	case m.Type == File && len(m.HandleKey) == 0:
		return errors.New("it has no handle key")
	case m.AdoptedPath != "" && (!filepath.IsAbs(m.AdoptedPath) || m.ProjectID != 0):
		return errors.New("an adopted volume needs an absolute path and no project ID")
	}
	return errors.Join(validateCommon(id, m.ID, m.Type, m.SizeBytes, m.InodeLimit), m.Stripes.Validate())
}

func (s Snapshot) validate(id store.ID) error {
	return validateCommon(id, s.ID, s.Type, s.SizeBytes, s.InodeLimit)
}

func saveManifest[M manifest](p *Pool, dir string, id store.ID, m M) error {
	if err := m.validate(id); err != nil {
		return errorf(ErrUnsuitable, "the manifest of %s is not sound: %w", id, err)
	}
	return save(p.record(dir, manifestName), m)
}

func loadManifest[M manifest](p *Pool, dir string, id store.ID) (M, error) {
	record := p.record(dir, manifestName)
	m, err := load[M](record)
	if err != nil {
		return m, err
	}
	if err := m.validate(id); err != nil {
		return m, errorf(ErrDamaged, "%s is damaged: %w", record.path, err)
	}
	return m, nil
}

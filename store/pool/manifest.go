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
	"stowage.dev/stowage/store/tree"
)

const handleKeyBytes = 32

// Manifest describes a volume completely, so that a fresh appliance can serve it from the pool alone.
type Manifest struct {
	ID          store.ID       `json:"id"`
	Name        string         `json:"name"`
	Type        Type           `json:"type"`
	SizeBytes   int64          `json:"size_bytes"`
	InodeLimit  int64          `json:"inode_limit,omitempty"`
	ProjectID   uint32         `json:"project_id,omitempty"`   // From [Projects.Claim]. An adopted volume has none.
	HandleKey   []byte         `json:"handle_key,omitempty"`   // From [NewHandleKey]. A file volume needs one.
	AdoptedPath string         `json:"adopted_path,omitempty"` // From [Pool.Inspect].
	Stripes     lustre.Stripes `json:"stripes,omitzero"`
	// Writeback lets a block volume acknowledge writes from the page cache. See package writecache.
	Writeback bool `json:"writeback,omitempty"`
	// Generation counts how often the manifest has been rewritten. The caller raises it with each change, and can
	// then tell whether a copy of the manifest is out of date.
	Generation int64 `json:"generation,omitempty"`
	// OutsideWriters is set if Samba or Lustre clients write to the directory directly, so that the usage count misses
	// their writes.
	OutsideWriters bool       `json:"outside_writers,omitempty"`
	CreatedAt      time.Time  `json:"created_at"`
	DeletedAt      *time.Time `json:"deleted_at,omitempty"` // Set while the volume is in the trash.
	// Settings holds the caller's data, such as labels, grants and secrets. The pool only stores it.
	Settings json.RawMessage `json:"settings,omitempty"`
}

// Snapshot is a snapshot's manifest. A snapshot is stored separately from its volume, and can outlive it.
type Snapshot struct {
	ID         store.ID           `json:"id"`
	Name       string             `json:"name"`
	VolumeID   store.ID           `json:"volume_id"`
	Type       Type               `json:"type"`
	SizeBytes  int64              `json:"size_bytes"`
	InodeLimit int64              `json:"inode_limit,omitempty"`
	Stripes    lustre.Stripes     `json:"stripes,omitzero"` // The volume's layout, for clones of the snapshot.
	UsedBytes  int64              `json:"used_bytes"`       // [Job.Run] sets the usage in the saved manifest.
	UsedInodes int64              `json:"used_inodes,omitempty"`
	Unstable   tree.UnstableFiles `json:"unstable_files,omitzero"` // [Job.Run] sets this too.
	CreatedAt  time.Time          `json:"created_at"`
	Settings   json.RawMessage    `json:"settings,omitempty"`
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
	// validate checks the manifest, which was found in the directory named by id.
	validate(id store.ID) error
}

func validateCommon(dirID, id store.ID, kind Type, sizeBytes, inodeLimit int64) error {
	switch {
	case id != dirID:
		return fmt.Errorf("it belongs to %s", id)
	case drivers[kind] == nil:
		return fmt.Errorf("its type is %.20q", kind)
	case sizeBytes <= 0 || inodeLimit < 0:
		return fmt.Errorf("its size is %d bytes and %d inodes", sizeBytes, inodeLimit)
	}
	return nil
}

func (m Manifest) validate(id store.ID) error {
	if err := validateCommon(id, m.ID, m.Type, m.SizeBytes, m.InodeLimit); err != nil {
		return err
	}
	if m.AdoptedPath != "" && (!filepath.IsAbs(m.AdoptedPath) || m.ProjectID != 0) {
		return errors.New("an adopted volume needs an absolute path and no project ID")
	}
	return errors.Join(drivers[m.Type].validate(m), m.Stripes.Validate())
}

func (s Snapshot) validate(id store.ID) error {
	return validateCommon(id, s.ID, s.Type, s.SizeBytes, s.InodeLimit)
}

func saveManifest[M manifest](d *directory, dir string, id store.ID, m M) error {
	if err := m.validate(id); err != nil {
		return errorf(ErrUnsuitable, "the manifest of %s is invalid: %w", id, err)
	}
	return save(d.record(dir, manifestName), m)
}

func loadManifest[M manifest](d *directory, dir string, id store.ID) (M, error) {
	record := d.record(dir, manifestName)
	m, err := load[M](record)
	if err != nil {
		return m, err
	}
	if err := m.validate(id); err != nil {
		return m, errorf(ErrDamaged, "%s is damaged: %w", record.path, err)
	}
	return m, nil
}

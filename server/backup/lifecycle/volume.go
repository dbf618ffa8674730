package lifecycle

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/backup"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/server/volumes"
	"stowage.dev/stowage/store/pool"
)

// savedVolume is what a backup stores about a volume: its manifest, with the size that it had in the snapshot.
type savedVolume struct {
	pool.Manifest
	UsedInodes int64 `json:"used_inodes,omitempty"`
}

// settingsOf describes the volume of a snapshot. If that is gone, it gets the defaults.
func (l Volumes) settingsOf(snapshotID string) (json.RawMessage, error) {
	found, err := l.Storage.Catalog.FindSnapshot(snapshotID)
	if err != nil {
		return nil, err
	}
	snapshot := found.Record()
	r := record.Volume{Manifest: pool.Manifest{ID: snapshot.VolumeID, Name: snapshot.VolumeName, Type: snapshot.Type}}
	if v := l.Storage.Catalog.Volume(snapshot.VolumeID); v != nil {
		r = l.Storage.Exports.Enforced(v)
	} else if err := r.Inherit(snapshot.Security); err != nil {
		return nil, err
	} else {
		r.Labels = snapshot.VolumeLabels
	}
	r.SetOwnership(r.Or(snapshot.Security.Ownership)) // What was private in its day stays so.
	r.SizeBytes, r.InodeLimit, r.Content = snapshot.SizeBytes, snapshot.InodeLimit, snapshot.Content
	r.DropNodeGrants() // Grants to nodes belong to attachments, which the cluster creates again.
	r.Nodes, r.NodeSalts, r.HandleKey, r.DeletedAt, r.Replication = nil, nil, nil, nil, nil
	if r.Settings, err = json.Marshal(r.VolumeSettings); err != nil {
		return nil, err
	}
	return json.Marshal(savedVolume{r.Manifest, snapshot.UsedInodes})
}

// Create implements [backup.Volumes].
func (l Volumes) Create(ctx context.Context, wanted backup.NewVolume) (api.Volume, error) {
	var saved savedVolume
	var old record.Volume
	err := json.Unmarshal(wanted.Settings, &saved)
	if saved.Name = wanted.Name; err == nil {
		old, err = record.ImportVolume(saved.Manifest)
	}
	if err != nil {
		return api.Volume{}, api.Errorf(api.CodePrecondition,
			"volume %q cannot take the settings in %s: %v; choose another name or backup",
			wanted.Name, wanted.Origin, err)
	}
	if v := l.Storage.Catalog.Volume(old.ID); v != nil && v.Record().Private() {
		old.SetOwnership(v.Record().Ownership) // The backup may be older than the volume's current users.
	}
	fill := volumes.Fill{
		Request: api.CreateVolume{
			Name: wanted.Name, Type: api.VolumeType(old.Type), SizeBytes: old.SizeBytes, Pool: wanted.Pool,
		},
		Adjust: func(r *record.Volume) error { return restoreSettings(r, old, wanted) },
		Kind:   "backup-restore", Source: wanted.Origin,
		Data: pool.Usage{Bytes: wanted.WriteBytes, Inodes: saved.UsedInodes}, Write: filler(wanted),
	}
	if wanted.KeepID {
		fill.ID = old.ID
	}
	if p, err := l.Storage.Pools.Get(ctx, wanted.Pool); err == nil && p.Lustre != nil {
		fill.Request.Stripes = &api.Stripes{Count: old.Stripes.Count, SizeBytes: old.Stripes.SizeBytes}
	}
	volume, _, err := l.Storage.Volumes.CreateFilled(ctx, fill)
	return volume, err
}

// restoreSettings gives a new record the settings of an old one. It takes them all, so that no new setting is
// forgotten, and then drops what must not carry over.
func restoreSettings(r *record.Volume, old record.Volume, wanted backup.NewVolume) error {
	r.VolumeSettings, r.Writeback = old.VolumeSettings, old.Writeback
	r.Replication = nil    // Its data is older than its replication epoch would claim.
	if r.InodeLimit != 0 { // An adopted directory has no limit, and must not get one that it already exceeds.
		r.InodeLimit, r.FixedInodeLimit = old.InodeLimit, old.FixedInodeLimit || old.InodeLimit == 0
	}
	if !wanted.Grants {
		r.Grants = nil
	}
	if wanted.KeepID {
		return nil
	}
	if r.SMBPassword != "" {
		r.SMBPassword = rand.Text()
	}
	r.CHAP = nil
	return r.Inherit(old.Security())
}

func filler(wanted backup.NewVolume) pool.Filler {
	if wanted.WriteDisk != nil {
		return pool.ToSink(wanted.WriteDisk)
	}
	// restic restores a directory only under the name that it had, so the new root takes that name meanwhile. After a
	// failure or a crash, the pool removes everything beside the root too.
	return pool.ToDirectory(func(ctx context.Context, root string, progress pool.Progress) error {
		parent := root + ".parent"
		moved := filepath.Join(parent, "data")
		if err := errors.Join(os.Mkdir(parent, 0o700), os.Rename(root, moved)); err != nil {
			return err
		}
		if err := wanted.WriteFiles(ctx, parent, progress); err != nil {
			return err
		}
		return errors.Join(os.Rename(moved, root), os.Remove(parent))
	})
}

package record

import (
	"encoding/json"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/inventory"
	"stowage.dev/stowage/store/pool"
)

// Snapshot is all that is stored about a snapshot. Like a [Volume], it never changes once it is committed.
type Snapshot struct {
	pool.Snapshot
	SnapshotSettings

	State   api.State
	Pending Pending
	Problem string // Why it failed.
}

// SnapshotSettings is the part of a snapshot's manifest that the pool stores without reading it.
type SnapshotSettings struct {
	VolumeName string            `json:"volume_name"` // Names the snapshot after its volume is gone.
	Labels     map[string]string `json:"labels,omitempty"`
	Content    api.Content       `json:"content,omitempty"`
	Caveat     string            `json:"caveat,omitempty"`
	Security   Security          `json:"security,omitzero"` // Its volume's, which a clone keeps.
	Held       bool              `json:"held,omitempty"`
	Owner      string            `json:"owner,omitempty"` // See [api.CreateSnapshot].
	Group      *Group            `json:"group,omitempty"`
	// VolumeLabels holds those of its volume's labels that could be a scope. They apply after the volume is gone.
	VolumeLabels map[string]string `json:"volume_labels,omitempty"`
}

// Group identifies the snapshots that were taken of several volumes at one instant.
type Group struct {
	ID   store.ID `json:"id"`
	Size int      `json:"size"` // How many snapshots were taken.
}

// GroupID returns the ID of the snapshot group that the snapshot belongs to, or zero.
func (r *Snapshot) GroupID() store.ID {
	if r.Group == nil {
		return store.ID{}
	}
	return r.Group.ID
}

// FullName returns VOLUME@SNAPSHOT.
func (r *Snapshot) FullName() string { return r.VolumeName + "@" + r.Name }

// Encode writes the settings into the record's manifest, and returns its inventory row.
func (r *Snapshot) Encode(poolName string) (inventory.Snapshot, error) {
	var err error
	if r.Settings, err = json.Marshal(r.SnapshotSettings); err != nil {
		return inventory.Snapshot{}, err
	}
	manifest, err := json.Marshal(r.Snapshot)
	return inventory.Snapshot{
		ID: r.ID.String(), Pool: poolName, State: string(r.State), Pending: uint8(r.Pending), Problem: r.Problem,
		Manifest: string(manifest), VolumeID: r.VolumeID.String(), Name: r.Name, CreatedNanos: r.CreatedAt.UnixNano(),
	}, err
}

// DecodeSnapshot returns the record in an inventory row.
func DecodeSnapshot(row inventory.Snapshot) (Snapshot, error) {
	r := Snapshot{State: api.State(row.State), Pending: Pending(row.Pending), Problem: row.Problem}
	if err := json.Unmarshal([]byte(row.Manifest), &r.Snapshot); err != nil {
		return r, err
	}
	return r, json.Unmarshal(r.Settings, &r.SnapshotSettings)
}

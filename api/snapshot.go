package api

import "time"

// Snapshot is a volume as it was at one moment. It outlives its volume.
type Snapshot struct {
	ID         string            `json:"id"`
	Name       string            `json:"name"`
	VolumeID   string            `json:"volume_id"`
	VolumeName string            `json:"volume_name"`
	Type       VolumeType        `json:"type"`
	Pool       string            `json:"pool"`
	State      State             `json:"state"`
	Problem    string            `json:"problem,omitempty"`
	Progress   *Progress         `json:"progress,omitempty"`
	SizeBytes  int64             `json:"size_bytes" doc:"The volume's size at that moment."`
	UsedBytes  int64             `json:"used_bytes" doc:"Counts blocks that a reflink shares with the volume too."`
	Caveat     string            `json:"caveat,omitempty" doc:"Present if this is not one point in time, and says why."`
	Labels     map[string]string `json:"labels,omitempty"`
	CreatedAt  time.Time         `json:"created_at"`
}

// CreateSnapshot asks for a snapshot. The moment is fixed when the call returns, and the copy may
// go on after it. Repeating it returns the same snapshot.
type CreateSnapshot struct {
	Volume    string            `json:"volume"`
	Name      string            `json:"name"`
	Labels    map[string]string `json:"labels,omitempty"`
	MustBeNew bool              `json:"must_be_new,omitempty" doc:"Refuse a name that is taken."`
}

// SnapshotFilter selects snapshots.
type SnapshotFilter struct {
	Paging
	Volume string `query:"volume" maxLength:"63"`
	Name   string `query:"name" maxLength:"63" doc:"The snapshot's own name, on any volume."`
}

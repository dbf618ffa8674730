package api

// PoolState says whether a pool can be used.
type PoolState string

// The states of a pool.
const (
	PoolOnline  PoolState = "online"
	PoolOffline PoolState = "offline"
)

// Pool is a directory that holds volumes.
type Pool struct {
	ID         string      `json:"id"`
	Name       string      `json:"name"`
	Path       string      `json:"path"`
	Default    bool        `json:"default"`
	State      PoolState   `json:"state"`
	Problem    string      `json:"problem,omitempty" doc:"Why it is offline."`
	Warnings   []string    `json:"warnings,omitempty"`
	Filesystem string      `json:"filesystem"`
	Overcommit float64     `json:"overcommit"`
	Volumes    int         `json:"volumes"`
	Space      Space       `json:"space"`
	Abilities  Abilities   `json:"abilities"`
	Lustre     *LustrePool `json:"lustre,omitempty"`
}

// Space says where a pool's room has gone.
type Space struct {
	TotalBytes     int64 `json:"total_bytes" doc:"The size of the filesystem."`
	UsedBytes      int64 `json:"used_bytes" doc:"All that the filesystem holds."`
	FreeBytes      int64 `json:"free_bytes"`
	PromisedBytes  int64 `json:"promised_bytes" doc:"The sum of the volumes' sizes."`
	SnapshotBytes  int64 `json:"snapshot_bytes"`
	TrashBytes     int64 `json:"trash_bytes"`
	AvailableBytes int64 `json:"available_bytes" doc:"The largest volume that would be accepted now."`
}

// Abilities is what a probe found that the pool's filesystem can do.
type Abilities struct {
	Reflinks      bool       `json:"reflinks"`
	HolePunching  bool       `json:"hole_punching"`
	Xattrs        bool       `json:"xattrs"`
	Locks         bool       `json:"locks"`
	KernelHandles bool       `json:"kernel_handles" doc:"Else an index of inodes stands in."`
	SizeMethod    SizeMethod `json:"size_method" doc:"What holds a new file volume to its size."`
}

// LustrePool describes the Lustre filesystem under a pool.
type LustrePool struct {
	MGS    string `json:"mgs"`
	FSName string `json:"fs_name"`
}

// ProjectRange bounds the project IDs that a pool gives to its volumes. Both ends are included.
type ProjectRange struct {
	First uint32 `json:"first"`
	Last  uint32 `json:"last"`
}

// AddPool asks for a new pool, or takes over the one whose marker lies at Path.
type AddPool struct {
	Name       string        `json:"name"`
	Path       string        `json:"path" maxLength:"4096"`
	Overcommit float64       `json:"overcommit,omitempty" doc:"How many times its room the pool may promise; 1 if left out."`
	Projects   *ProjectRange `json:"projects,omitempty"`
}

// UpdatePool changes a pool. What is left out stays as it is.
type UpdatePool struct {
	Default    bool     `json:"default,omitempty" doc:"Make it the pool of volumes that name none."`
	Overcommit *float64 `json:"overcommit,omitempty"`
}

// Recovery says what was rebuilt from the pools' manifests.
type Recovery struct {
	Volumes   []string `json:"volumes" nullable:"false" doc:"Those that the inventory lacked."`
	Snapshots []string `json:"snapshots" nullable:"false"`
	Problems  []string `json:"problems" nullable:"false" doc:"What was found and left alone, or renamed, and why."`
}

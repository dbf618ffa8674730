package api

import "time"

// VolumeType tells a disk from a shared folder.
type VolumeType string

// The types of volume.
const (
	TypeBlock VolumeType = "block"
	TypeFile  VolumeType = "file"
)

// BlockBytes is the size of a disk's blocks. A block volume's size is rounded up to it.
const BlockBytes = 512

// Protocol is a way to reach a volume.
type Protocol string

// The protocols. A block volume has iSCSI alone.
const (
	ProtocolISCSI Protocol = "iscsi"
	ProtocolNFS4  Protocol = "nfs4"
	ProtocolNFS3  Protocol = "nfs3"
	ProtocolSMB   Protocol = "smb"
)

// State is where a volume or a snapshot stands in its life.
type State string

// The states.
const (
	StateCreating  State = "creating"  // Being made or copied; see Progress.
	StateReady     State = "ready"     // Whole, and served to those granted.
	StateRestoring State = "restoring" // Being put back to a snapshot; see Progress.
	StateDeleting  State = "deleting"  // On its way to the trash.
	StateDeleted   State = "deleted"   // In the trash.
	StatePurging   State = "purging"   // Being removed for good.
	StateOffline   State = "offline"   // Ready, but its pool is away; see Problem.
	StateFailed    State = "failed"    // Its copy failed and was removed; see Problem. Delete it, or repeat the call.
)

// Content says whether a block volume may be formatted.
type Content string

// What a block volume holds.
const (
	ContentBlank      Content = "blank"      // Never written.
	ContentFormatting Content = "formatting" // A node began the first format, and may redo it.
	ContentWritten    Content = "written"    // May hold data. There is no way back.
)

// SizeMethod says what holds a volume to its size.
type SizeMethod string

// The methods.
const (
	SizeByImage    SizeMethod = "image"         // A disk ends where its image does.
	SizeByQuota    SizeMethod = "project-quota" // The filesystem refuses the write.
	SizeByCounting SizeMethod = "counted"       // The gateway counts what it writes.
	SizeByMeasure  SizeMethod = "measured"      // Others write too, so the use is measured from time to time.
)

// Labels that the CSI driver sets, and the web page reads.
const (
	LabelClaimName      = "csi.stowage.dev/claim"
	LabelClaimNamespace = "csi.stowage.dev/namespace"
	LabelCSIName        = "csi.stowage.dev/name" // The name that Kubernetes gave, if it had to be hashed.
)

// Volume is a disk or a shared folder.
type Volume struct {
	ID          string            `json:"id" doc:"24 hex digits. It never changes, and is accepted wherever a name is."`
	Name        string            `json:"name"`
	Type        VolumeType        `json:"type"`
	Pool        string            `json:"pool"`
	State       State             `json:"state"`
	Problem     string            `json:"problem,omitempty" doc:"What is wrong with the volume, if anything."`
	Progress    *Progress         `json:"progress,omitempty"`
	SizeBytes   int64             `json:"size_bytes"`
	UsedBytes   int64             `json:"used_bytes"`
	InodeLimit  int64             `json:"inode_limit,omitempty"`
	UsedInodes  int64             `json:"used_inodes,omitempty"`
	SizeMethod  SizeMethod        `json:"size_method"`
	Content     Content           `json:"content,omitempty" doc:"Block volumes only."`
	Protocols   []Protocol        `json:"protocols" nullable:"false"`
	Labels      map[string]string `json:"labels,omitempty"`
	Grants      []Grant           `json:"grants" nullable:"false"`
	Source      *Source           `json:"source,omitempty" doc:"What it was cloned from."`
	AdoptedPath string            `json:"adopted_path,omitempty" doc:"The folder or image that is served in place, and never deleted."`
	CreatedAt   time.Time         `json:"created_at"`
	DeletedAt   *time.Time        `json:"deleted_at,omitempty"`
	PurgeAt     *time.Time        `json:"purge_at,omitempty" doc:"When the trash lets it go; sooner if space is short."`
	ISCSI       *ISCSI            `json:"iscsi,omitempty"`
	NFS         *NFS              `json:"nfs,omitempty"`
	SMB         *SMB              `json:"smb,omitempty"`
	Lustre      *LustreFolder     `json:"lustre,omitempty"`
}

// Claim returns the volume's Kubernetes claim as NAMESPACE/NAME, or "".
func (v Volume) Claim() string {
	name, namespace := v.Labels[LabelClaimName], v.Labels[LabelClaimNamespace]
	if name == "" || namespace == "" {
		return name
	}
	return namespace + "/" + name
}

// Source names what a clone was made from.
type Source struct {
	VolumeID   string `json:"volume_id"`
	SnapshotID string `json:"snapshot_id,omitempty"`
}

// ISCSI says how to log in to a block volume.
type ISCSI struct {
	Target string `json:"target"`
	Host   string `json:"host"`
	Port   int    `json:"port"`
	LUN    int    `json:"lun"`
	CHAP   *CHAP  `json:"chap,omitempty"`
}

// CHAP holds a block volume's credentials. The secrets are present only when asked for.
type CHAP struct {
	User         string `json:"user"`
	Secret       string `json:"secret,omitempty"`
	TargetUser   string `json:"target_user" doc:"With target_secret, lets an initiator check the target."`
	TargetSecret string `json:"target_secret,omitempty"`
}

// NFS says how to mount a file volume.
type NFS struct {
	Path string `json:"path"`
	Host string `json:"host"`
	Port int    `json:"port"`
}

// SMB says how to reach a share. The password is present only when asked for.
type SMB struct {
	Share    string `json:"share"`
	Host     string `json:"host"`
	Port     int    `json:"port"`
	User     string `json:"user"`
	Password string `json:"password,omitempty"`
	Encrypt  bool   `json:"encrypt,omitempty"`
}

// LustreFolder says where a file volume lies in a Lustre filesystem, for nodes that mount it directly.
type LustreFolder struct {
	MGS    string `json:"mgs"`
	FSName string `json:"fs_name"`
	Path   string `json:"path" doc:"From the root of the filesystem."`
}

// NodePrefix starts the Who of a grant to a registered node, as in "node:worker-1".
const NodePrefix = "node:"

// Grant admits a client to a volume.
type Grant struct {
	Who        string `json:"who" maxLength:"300" doc:"An address, a CIDR, an initiator's IQN, or node:NAME for a registered node."`
	ReadOnly   bool   `json:"read_only,omitempty"`
	RootSquash bool   `json:"root_squash,omitempty" doc:"NFS: root on the client acts as nobody."`
	AnyPort    bool   `json:"any_port,omitempty" doc:"NFS: admit source ports above 1023."`
	Exclusive  bool   `json:"exclusive,omitempty" doc:"Nodes only: no other node may hold a grant beside this one."`
	Direct     bool   `json:"direct,omitempty" doc:"Nodes only: the node mounts the Lustre folder itself, past the gateway."`
}

// Stripes sets the Lustre layout of a volume's files. Zero leaves the pool's own.
type Stripes struct {
	Count     int   `json:"count,omitempty" doc:"-1 means all targets."`
	SizeBytes int64 `json:"size_bytes,omitempty"`
}

// CreateVolume asks for a volume. Repeating it returns the same volume.
type CreateVolume struct {
	Name       string            `json:"name"`
	Type       VolumeType        `json:"type,omitempty" doc:"block or file. A clone or an adopted path brings its own."`
	SizeBytes  int64             `json:"size_bytes,omitempty" doc:"A clone or an adopted image brings its own."`
	InodeLimit int64             `json:"inode_limit,omitempty" doc:"Follows from the size if left out."`
	Pool       string            `json:"pool,omitempty"`
	Protocols  []Protocol        `json:"protocols,omitempty" maxItems:"4" doc:"nfs4 for a file volume if left out."`
	Grants     []Grant           `json:"grants,omitempty"`
	Labels     map[string]string `json:"labels,omitempty"`
	CHAP       bool              `json:"chap,omitempty"`
	SMBEncrypt bool              `json:"smb_encrypt,omitempty"`
	Stripes    *Stripes          `json:"stripes,omitempty"`
	From       string            `json:"from,omitempty" doc:"Clone a VOLUME or a VOLUME@SNAPSHOT; each part is a name or an ID."`
	AdoptPath  string            `json:"adopt_path,omitempty" doc:"Serve this folder or image in place. Admins only."`
	MustBeNew  bool              `json:"must_be_new,omitempty" doc:"Refuse a name that is taken, even by an equal volume."`
}

// UpdateVolume changes a volume. What is left out stays as it is.
type UpdateVolume struct {
	SizeBytes  *int64             `json:"size_bytes,omitempty"`
	InodeLimit *int64             `json:"inode_limit,omitempty"`
	Labels     *map[string]string `json:"labels,omitempty" doc:"Replaces all labels."`
	Protocols  []Protocol         `json:"protocols,omitempty" maxItems:"4"`
	SMBEncrypt *bool              `json:"smb_encrypt,omitempty"`
}

// Undelete takes a volume out of the trash.
type Undelete struct {
	As string `json:"as,omitempty" doc:"A new name, if the old one has been taken."`
}

// VolumeFilter selects and orders volumes.
type VolumeFilter struct {
	Paging
	Search  string     `query:"search" maxLength:"253" doc:"Part of a name, an ID or a label's value."`
	Pool    string     `query:"pool" maxLength:"63"`
	Type    VolumeType `query:"type" enum:"block,file"`
	Deleted bool       `query:"deleted" doc:"List the trash instead."`
	Sort    string     `query:"sort" enum:"name,-name,size,-size,created,-created,pool,-pool,type,-type" doc:"By name if left out; a minus reverses."`
}

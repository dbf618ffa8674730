package api

import (
	"cmp"
	"strconv"
	"strings"
	"time"
)

// VolumeType says whether a volume is a block volume (a disk) or a file volume (a directory).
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

// The protocols. A block volume is served only over iSCSI.
const (
	ProtocolISCSI Protocol = "iscsi"
	ProtocolNFS4  Protocol = "nfs4"
	ProtocolNFS3  Protocol = "nfs3"
	ProtocolSMB   Protocol = "smb"
)

// State is the lifecycle state of a volume or a snapshot.
type State string

// The states.
const (
	StateCreating  State = "creating"  // Being created or copied; see Progress.
	StateReady     State = "ready"     // Complete, and served to the clients that have a grant.
	StateReplica   State = "replica"   // The copy of a volume on another appliance. It is not served.
	StateRestoring State = "restoring" // Being restored from a snapshot; see Progress.
	StateDeleting  State = "deleting"  // Being moved to the trash.
	StateDeleted   State = "deleted"   // In the trash.
	StatePurging   State = "purging"   // Being removed permanently.
	StateOffline   State = "offline"   // Complete, but not served, as when its pool is offline; see Problem.
	StateFailed    State = "failed"    // Its copy failed and was removed; see Problem. Delete it, or repeat the call.
)

// Content says whether a block volume may be formatted.
type Content string

// What a block volume holds.
const (
	ContentBlank      Content = "blank"      // Never written.
	ContentFormatting Content = "formatting" // A node began the first format, and may redo it.
	ContentWritten    Content = "written"    // May hold data. This value is final.
)

// SizeMethod says how a volume's size limit is enforced.
type SizeMethod string

// The methods.
const (
	SizeByImage    SizeMethod = "image"         // The disk is as large as its image file.
	SizeByQuota    SizeMethod = "project-quota" // A project quota on the pool's filesystem refuses excess writes.
	SizeByCounting SizeMethod = "counted"       // Stowage counts the space that clients' writes take.
	SizeByMeasure  SizeMethod = "measured"      // Other programs write too, so Stowage measures usage periodically.
)

// Description explains the method to a user. It is empty for an unknown method.
func (m SizeMethod) Description() string {
	switch m {
	case SizeByImage:
		return "the disk is as large as its image file"
	case SizeByQuota:
		return "the pool's filesystem refuses writes beyond the size"
	case SizeByCounting:
		return "Stowage counts the space that clients use, and refuses writes beyond the size"
	case SizeByMeasure:
		return "other programs write too, so Stowage measures usage periodically"
	}
	return ""
}

// Labels that the CSI driver sets, and the web UI reads.
const (
	LabelClaimName      = "csi.stowage.dev/claim"
	LabelClaimNamespace = "csi.stowage.dev/namespace"
	LabelCSIName        = "csi.stowage.dev/name" // The name that Kubernetes gave, if it had to be hashed.
)

// Volume is a block volume (a disk) or a file volume (a directory).
type Volume struct {
	IOLimits
	ID          string            `json:"id" doc:"24 hex digits that never change. Accepted wherever a name is."`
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
	Cache       *WriteCache       `json:"cache,omitempty" doc:"Block volumes only."`
	Protocols   []Protocol        `json:"protocols" nullable:"false"`
	Labels      map[string]string `json:"labels,omitempty"`
	Grants      []Grant           `json:"grants" nullable:"false"`
	Source      *Source           `json:"source,omitempty" doc:"What the volume was cloned from."`
	AdoptedPath string            `json:"adopted_path,omitempty" doc:"The directory or image that is served in place."`
	CreatedAt   time.Time         `json:"created_at"`
	DeletedAt   *time.Time        `json:"deleted_at,omitempty"`
	PurgeAt     *time.Time        `json:"purge_at,omitempty" doc:"When it will be purged; sooner if space runs short."`
	ISCSI       *ISCSI            `json:"iscsi,omitempty"`
	NFS         *NFS              `json:"nfs,omitempty"`
	SMB         *SMB              `json:"smb,omitempty"`
	Lustre      *LustreFolder     `json:"lustre,omitempty"`
	Stripes     *Stripes          `json:"stripes,omitempty" doc:"Absent if it has its pool's default layout."`

	SMBUsers    []string `json:"smb_users,omitempty" doc:"Users, and groups as @GID. A volume with any is private."`
	Owner       string   `json:"owner,omitempty" doc:"The UID:GID that the top directory was last given."`
	Mode        string   `json:"mode,omitempty" doc:"The octal mode that the top directory was last given."`
	LockedOut   []string `json:"locked_out,omitempty" doc:"Those in smb_users whom that owner and mode keep out."`
	TimeMachine bool     `json:"time_machine,omitempty"`

	Protection    Protection     `json:"protection"`
	Replication   *VolumeRole    `json:"replication,omitempty" doc:"Absent if it has never been replicated."`
	PendingGrants []PendingGrant `json:"pending_grants,omitempty" doc:"Denies and restrictions in progress."`

	DeleteIsFinal bool `json:"delete_is_final,omitempty" doc:"Its pool is full, so a delete would purge it at once."`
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

	VolumeName   string `json:"volume_name,omitempty" doc:"Absent once nothing of that volume is left."`
	SnapshotName string `json:"snapshot_name,omitempty" doc:"Absent once that snapshot is deleted."`
}

// String returns VOLUME or VOLUME@SNAPSHOT. An ID stands in for a name that is no longer known.
func (s Source) String() string {
	return strings.TrimSuffix(cmp.Or(s.VolumeName, s.VolumeID)+"@"+cmp.Or(s.SnapshotName, s.SnapshotID), "@")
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
	TargetUser   string `json:"target_user" doc:"The target's name for mutual CHAP."`
	TargetSecret string `json:"target_secret,omitempty"`
}

// NFS says how to mount a file volume.
type NFS struct {
	Path string `json:"path"`
	Host string `json:"host"`
	Port int    `json:"port"`

	Portmapper bool `json:"portmapper,omitempty" doc:"The appliance has a portmapper on port 111."`
}

// SMB says how to reach a share. The password is present only when asked for.
type SMB struct {
	Share    string `json:"share"`
	Host     string `json:"host"`
	Port     int    `json:"port"`
	User     string `json:"user" doc:"Empty for a private volume, whose users have their own passwords."`
	Password string `json:"password,omitempty"`
	Encrypt  bool   `json:"encrypt,omitempty"`
}

// LustreFolder gives a file volume's directory in a Lustre filesystem, for nodes that mount it directly.
type LustreFolder struct {
	MGS    string `json:"mgs"`
	FSName string `json:"fs_name"`
	Path   string `json:"path" doc:"Relative to the root of the filesystem."`
}

// NodePrefix starts the Who of a grant to a registered node, as in "node:worker-1".
const NodePrefix = "node:"

// Grant gives a client access to a volume.
type Grant struct {
	Who        string `json:"who" maxLength:"300" doc:"An address, a CIDR, an IQN, group:NAME or node:NAME."`
	ReadOnly   bool   `json:"read_only,omitempty"`
	RootSquash bool   `json:"root_squash,omitempty" doc:"NFS: root on the client acts as nobody."`
	AnyPort    bool   `json:"any_port,omitempty" doc:"NFS: accept source ports above 1023."`
	Exclusive  bool   `json:"exclusive,omitempty" doc:"Nodes only: no other node may hold a grant beside this one."`
	Direct     bool   `json:"direct,omitempty" doc:"Nodes only: the node mounts the volume with its own Lustre client."`

	NoRootSquash bool `json:"no_root_squash,omitempty" doc:"NFS: don't squash root, although the volume is private."`
}

// Stripes sets the Lustre layout of a volume's files. A zero field keeps the pool's default, or in a clone the
// source's value.
type Stripes struct {
	Count     int   `json:"count,omitempty" doc:"-1 means all targets."`
	SizeBytes int64 `json:"size_bytes,omitempty"`
}

// String describes the layout, as in "8 OSTs, 4 MiB each".
func (s Stripes) String() string {
	count := strconv.Itoa(s.Count) + " OSTs"
	switch s.Count {
	case -1:
		count = "all OSTs"
	case 0:
		count = "the default count"
	case 1:
		count = "1 OST"
	}
	if s.SizeBytes == 0 {
		return count + ", the default size"
	}
	return count + ", " + FormatSize(s.SizeBytes) + " each"
}

// CreateVolume is the request to create a volume. Repeating it returns the same volume.
type CreateVolume struct {
	IOLimits
	Name       string            `json:"name"`
	Type       VolumeType        `json:"type,omitempty" doc:"block or file. Optional when cloning or adopting."`
	SizeBytes  int64             `json:"size_bytes,omitempty" doc:"Optional when cloning or adopting."`
	InodeLimit int64             `json:"inode_limit,omitempty" doc:"Default: derived from the size."`
	Pool       string            `json:"pool,omitempty"`
	Protocols  []Protocol        `json:"protocols,omitempty" maxItems:"4" doc:"Default for a file volume: nfs4."`
	Grants     []Grant           `json:"grants,omitempty"`
	Labels     map[string]string `json:"labels,omitempty"`
	CHAP       bool              `json:"chap,omitempty"`
	ChosenCHAP *ChosenCHAP       `json:"chosen_chap,omitempty" doc:"Implies chap."`
	SMBEncrypt bool              `json:"smb_encrypt,omitempty"`
	Cache      CacheMode         `json:"cache,omitempty" doc:"Block volumes: writethrough (default) or writeback."`
	Stripes    *Stripes          `json:"stripes,omitempty"`
	From       string            `json:"from,omitempty" doc:"Clone this VOLUME or VOLUME@SNAPSHOT, by names or IDs."`
	AdoptPath  string            `json:"adopt_path,omitempty" doc:"Directory or image to serve in place. Admins only."`
	MustBeNew  bool              `json:"must_be_new,omitempty" doc:"Fail if any volume already has the name."`

	SMBUsers    []string `json:"smb_users,omitempty" maxItems:"256" doc:"Users, and groups as @GID. Makes it private."`
	Owner       string   `json:"owner,omitempty" doc:"UID:GID of the top directory."`
	Mode        string   `json:"mode,omitempty" doc:"Of the top directory. Default: 0777, or 0770 if private."`
	TimeMachine bool     `json:"time_machine,omitempty" doc:"Offer it to macOS as a Time Machine target."`
}

// UpdateVolume is the request to change a volume. Omitted fields keep their values.
type UpdateVolume struct {
	SizeBytes  *int64             `json:"size_bytes,omitempty"`
	InodeLimit *int64             `json:"inode_limit,omitempty"`
	Labels     *map[string]string `json:"labels,omitempty" doc:"Replaces all labels."`
	Cache      CacheMode          `json:"cache,omitempty" doc:"Block volumes: writethrough or writeback."`
	Protocols  []Protocol         `json:"protocols,omitempty" maxItems:"4"`
	SMBEncrypt *bool              `json:"smb_encrypt,omitempty"`

	CHAP       *bool       `json:"chap,omitempty" doc:"It applies to each initiator from its next login on."`
	ChosenCHAP *ChosenCHAP `json:"chosen_chap,omitempty" doc:"Implies chap."`

	MaxIOPS      *int64 `json:"max_iops,omitempty" doc:"Operations per second. 0 removes the limit."`
	MaxBandwidth *int64 `json:"max_bandwidth,omitempty" doc:"Bytes per second. 0 removes the limit."`

	SetLabels    map[string]string `json:"set_labels,omitempty" doc:"Sets these labels, and keeps the others."`
	RemoveLabels []string          `json:"remove_labels,omitempty" maxItems:"64" doc:"The keys of labels to remove."`

	SMBUsers    *[]string `json:"smb_users,omitempty" maxItems:"256" doc:"Replaces them. With none, it is not private."`
	Owner       string    `json:"owner,omitempty" doc:"UID:GID of the top directory."`
	Mode        string    `json:"mode,omitempty" doc:"Of the top directory, in octal."`
	TimeMachine *bool     `json:"time_machine,omitempty"`
}

// Undelete is the request to restore a volume from the trash.
type Undelete struct {
	As string `json:"as,omitempty" doc:"A new name, if the old one has been taken."`
}

// VolumeFilter selects and orders volumes.
type VolumeFilter struct {
	Paging
	Search  string     `query:"search" maxLength:"253" doc:"Part of a name or label, or 8+ first digits of an ID."`
	Pool    string     `query:"pool" maxLength:"63"`
	Type    VolumeType `query:"type" enum:"block,file"`
	Deleted bool       `query:"deleted" doc:"List the trash instead."`
	// Sort is a key, with a minus sign in front for descending order. The default is "name".
	Sort string `query:"sort" enum:"name,-name,size,-size,used,-used,created,-created,pool,-pool,type,-type"`

	Selector string `query:"selector" maxLength:"2048" doc:"Labels that must all hold, such as env=prod,tier!=cache."`
	Client   string `query:"client" maxLength:"600" doc:"A host that it admits, or a CIDR or group in its grants."`
}

package volumes

import (
	"encoding/json"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/inventory"
	"stowage.dev/stowage/store/pool"
)

// pending is what a pool still owes a record. The values are stored.
type pending uint8

const (
	pendingManifest pending = 1 << iota // The manifest on the pool is behind.
	pendingResize                       // So are the image or the quota.
	pendingCleanup                      // A copy has ended, and what it left is still there.
)

// record is all that is stored about a volume. Once committed it never changes: a change is made to a
// copy, and replaces the slices and maps that it touches.
type record struct {
	pool.Manifest
	settings

	state     api.State
	pending   pending
	problem   string // Why its clone or its last restore failed.
	problemAt time.Time
}

// settings is this package's part of a volume's manifest.
type settings struct {
	Protocols   []api.Protocol    `json:"protocols"`
	Grants      []api.Grant       `json:"grants,omitempty"`
	Nodes       []grantedNode     `json:"nodes,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`
	Content     api.Content       `json:"content,omitempty"`
	CHAP        *api.CHAP         `json:"chap,omitempty"`
	SMBPassword string            `json:"smb_password,omitempty"`
	SMBEncrypt  bool              `json:"smb_encrypt,omitempty"`
	OwnInodes   bool              `json:"own_inodes,omitempty"` // The limit of inodes does not follow the size.
	Source      *source           `json:"source,omitempty"`
}

// grantedNode repeats a node that holds a grant, so that the pool alone is enough to admit it again.
type grantedNode struct {
	Name      string       `json:"name"`
	IQN       string       `json:"iqn,omitempty"`
	Addresses []netip.Addr `json:"addresses"`
}

// source is what a clone was made from.
type source struct {
	Volume   store.ID `json:"volume"`
	Snapshot store.ID `json:"snapshot,omitzero"`
	Asked    string   `json:"asked"` // Lets a repeated call be recognised once the source is gone.
}

func (r *record) kind() api.VolumeType { return api.VolumeType(r.Type) }

func (r *record) trashed() bool { return r.DeletedAt != nil }

func (r *record) serves(protocol api.Protocol) bool { return slices.Contains(r.Protocols, protocol) }

// smbUser keeps within the 20 characters that Windows allows.
func (r *record) smbUser() string { return "v" + r.ID.String()[:19] }

// directNode returns the Who of a grant to a node that mounts the volume past the gateway, or "".
func (r *record) directNode() string {
	if i := slices.IndexFunc(r.Grants, func(g api.Grant) bool { return g.Direct }); i >= 0 {
		return r.Grants[i].Who
	}
	return ""
}

func (r *record) grantTo(who string) (api.Grant, bool) {
	if i := slices.IndexFunc(r.Grants, func(g api.Grant) bool { return g.Who == who }); i >= 0 {
		return r.Grants[i], true
	}
	return api.Grant{}, false
}

// dropGrants takes out the grants that match.
func (r *record) dropGrants(match func(api.Grant) bool) {
	r.Grants = slices.DeleteFunc(slices.Clone(r.Grants), match)
}

// promisedBytes is what the volume counts for against its pool's room.
func (r *record) promisedBytes() int64 {
	if r.trashed() || r.state == api.StateFailed || r.AdoptedPath != "" {
		return 0
	}
	return r.SizeBytes
}

// seal brings the manifest in line with the settings, and returns the record's row.
func (r *record) seal(poolName string) (inventory.Volume, error) {
	r.OutsideWriters = r.serves(api.ProtocolSMB) || r.directNode() != ""
	var err error
	if r.Settings, err = json.Marshal(r.settings); err != nil {
		return inventory.Volume{}, err
	}
	manifest, err := json.Marshal(r.Manifest)
	search := append([]string{r.Name, r.ID.String()}, slices.Sorted(maps.Values(r.Labels))...)
	return inventory.Volume{
		ID: r.ID.String(), Pool: poolName, State: string(r.state), Pending: uint8(r.pending),
		Problem: r.problem, ProblemAt: r.problemAt, Manifest: string(manifest),
		Name: r.Name, Type: string(r.Type), SizeBytes: r.SizeBytes, CreatedNanos: r.CreatedAt.UnixNano(),
		Trashed: r.trashed(), Search: strings.ToLower(strings.Join(search, "\n")),
	}, err
}

func recordOf(row inventory.Volume) (record, error) {
	r := record{state: api.State(row.State), pending: pending(row.Pending), problem: row.Problem, problemAt: row.ProblemAt}
	if err := json.Unmarshal([]byte(row.Manifest), &r.Manifest); err != nil {
		return r, err
	}
	return r, json.Unmarshal(r.Settings, &r.settings)
}

// snapshotRecord is all that is stored about a snapshot.
type snapshotRecord struct {
	pool.Snapshot
	snapshotSettings

	state   api.State
	pending pending
	problem string
}

// snapshotSettings is this package's part of a snapshot's manifest.
type snapshotSettings struct {
	VolumeName string            `json:"volume_name"` // For when the volume is gone.
	Labels     map[string]string `json:"labels,omitempty"`
	Content    api.Content       `json:"content,omitempty"`
	Caveat     string            `json:"caveat,omitempty"`
}

func (r *snapshotRecord) title() string { return r.VolumeName + "@" + r.Name }

// seal is [record.seal] for a snapshot.
func (r *snapshotRecord) seal(poolName string) (inventory.Snapshot, error) {
	var err error
	if r.Settings, err = json.Marshal(r.snapshotSettings); err != nil {
		return inventory.Snapshot{}, err
	}
	manifest, err := json.Marshal(r.Snapshot)
	return inventory.Snapshot{
		ID: r.ID.String(), Pool: poolName, State: string(r.state), Pending: uint8(r.pending), Problem: r.problem,
		Manifest: string(manifest), VolumeID: r.VolumeID.String(), Name: r.Name, CreatedNanos: r.CreatedAt.UnixNano(),
	}, err
}

func snapshotRecordOf(row inventory.Snapshot) (snapshotRecord, error) {
	r := snapshotRecord{state: api.State(row.State), pending: pending(row.Pending), problem: row.Problem}
	if err := json.Unmarshal([]byte(row.Manifest), &r.Snapshot); err != nil {
		return r, err
	}
	return r, json.Unmarshal(r.Settings, &r.snapshotSettings)
}

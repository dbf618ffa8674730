package record

import (
	"encoding/json"
	"errors"
	"time"

	"stowage.dev/stowage/api"
)

// Stage is how far a source has come in a change of roles. The values are stored.
type Stage string

// The stages. A volume is not served during any of them.
const (
	StagePromoting Stage = "promoting" // It has its new epoch, and waits for the rest of its group.
	StageSwitching Stage = "switching" // It sends its last changes, and then becomes the replica.
	StageReplaced  Stage = "replaced"  // Its replica was promoted by force. It saves its unsent changes.
)

// Replication is a volume's part in a replication. It is in the manifest, so that a replica which is recovered from its
// pool is still a replica. Package replicate owns it. The lifecycle only asks whether the volume may be served.
type Replication struct {
	Role  api.ReplicationRole `json:"role"`
	Epoch int64               `json:"epoch"`
	Stage Stage               `json:"stage,omitempty"`
	// Paired says that the peer may hold a replica, which could be promoted while this appliance is down.
	Paired bool `json:"paired,omitempty"`
	// HandedOver says that this replica was the source until a planned switch, which the peer has yet to finish.
	HandedOver bool `json:"handed_over,omitempty"`
	// Asked says that an administrator has asked for this replica's promotion. It is not served otherwise.
	Asked bool `json:"asked,omitempty"`
	// Diverged says that a client may have seen data that the volume lacks, so a promotion must fault the initiators.
	Diverged bool `json:"diverged,omitempty"`

	Key    string        `json:"key"`   // The secret that the two ends share.
	Group  string        `json:"group"` // The same for the volumes that are replicated together.
	Peer   string        `json:"peer,omitempty"`
	PeerID string        `json:"peer_id"` // The ID of the other appliance.
	Every  time.Duration `json:"every_nanos"`
	Keep   api.Retention `json:"keep"`
	Since  time.Time     `json:"since"`

	// FormerKeys are the keys of earlier peers. They are good only for learning the epoch.
	FormerKeys []string `json:"former_keys,omitempty"`

	// A replica names three of its snapshots. They differ only during a transfer, or after one was interrupted.
	Received  string    `json:"received,omitempty"`   // The last one that has arrived.
	GroupSize int       `json:"group_size,omitempty"` // How many volumes share the instant of Received.
	Target    string    `json:"target,omitempty"`     // The one that is being applied to the working copy.
	Applied   string    `json:"applied,omitempty"`    // The one that the working copy holds. A source sets it too.
	DataTime  time.Time `json:"data_time,omitzero"`   // The point in time of Applied.

	// Offered is the source's manifest, from which a promotion takes the grants and the secrets.
	Offered       json.RawMessage `json:"offered,omitempty"`
	SourceFaulted bool            `json:"source_faulted,omitempty"` // The source has faulted initiators.
	OfferDigest   string          `json:"offer_digest,omitempty"`
}

// IsReplica reports whether the volume's data belongs to a volume on another appliance.
func (r *Volume) IsReplica() bool {
	return r.Replication != nil && r.Replication.Role == api.ReplicationReplica
}

// IsChangingRoles reports whether the volume's data must stay as it is until a change of roles has ended.
func (r *Volume) IsChangingRoles() bool { return r.Replication != nil && r.Replication.Stage != "" }

// NeedsSnapshot reports whether the volume cannot follow its source without the snapshot that has this name.
func (r *Volume) NeedsSnapshot(name string) bool {
	state := r.Replication
	return state != nil && (r.IsReplica() || r.IsChangingRoles()) && !r.Trashed() &&
		(name == state.Received || name == state.Target || name == state.Applied)
}

// Withheld says why a volume that is not a replica may not be served, or returns "". The argument is the replication
// epoch that its peer has confirmed since the appliance started.
func (r *Volume) Withheld(confirmedEpoch int64) string {
	switch state := r.Replication; {
	case state == nil || state.Role != api.ReplicationSource:
		return ""
	case state.Stage == StagePromoting:
		return "it is being promoted"
	case state.Stage == StageSwitching:
		return "it is being switched to its replica"
	case state.Stage == StageReplaced || confirmedEpoch < 0:
		return "its replica has been promoted, and has replaced it"
	case state.Paired && confirmedEpoch != state.Epoch:
		return "its peer has not confirmed that the replica is still a replica; if you are sure that it is, run " +
			"`stowage volume promote " + r.Name + " --force`"
	}
	return ""
}

// validate refuses a role that could be mistaken for a writable one.
func (s *Replication) validate() error {
	if s == nil {
		return nil
	}
	known := s.Role == api.ReplicationSource || s.Role == api.ReplicationReplica || s.Role == api.ReplicationEnded
	if !known || s.Epoch < 1 || s.Key == "" || s.Group == "" {
		return errors.New("its replication settings are damaged")
	}
	return nil
}

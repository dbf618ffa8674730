package api

import (
	"encoding/json"
	"time"
)

// The types in this file are what two appliances say to each other. docs/formats.md describes the exchange.

// ReplicaProtocol is the version of that exchange.
const ReplicaProtocol = 1

// ReplicaKeyHeader carries a replication's key, which only its two ends know. A token with the role replica can touch
// a volume only together with that volume's key.
const ReplicaKeyHeader = "Stowage-Replica-Key"

// ReplicaRef names a replica, and proves that the caller is its source.
type ReplicaRef struct {
	VolumeID string `path:"volume" maxLength:"24"`
	Key      string `header:"Stowage-Replica-Key" maxLength:"64"`
}

// TransferPart is one of the calls of a transfer whose request and reply are binary.
type TransferPart string

// The parts.
const (
	TransferIndex   TransferPart = "index"
	TransferChanges TransferPart = "changes"
	TransferData    TransferPart = "data"
)

// MaxReplicaStates is the limit of volumes in one [ReplicaStates].
const MaxReplicaStates = 500

// ReplicaStates is what one appliance tells another about the volumes that they share. The reply has the same form.
type ReplicaStates struct {
	Protocol    int            `json:"protocol"`
	ApplianceID string         `json:"appliance_id" maxLength:"24"`
	Volumes     []ReplicaState `json:"volumes" maxItems:"500"`
}

// ReplicaState is the state of one end of a replication. It has no role while that end cannot vouch for one.
type ReplicaState struct {
	VolumeID string          `json:"volume_id" maxLength:"24"`
	Key      string          `json:"key,omitempty" maxLength:"64"`
	Absent   bool            `json:"absent,omitempty" doc:"The appliance has no volume with this ID."`
	Role     ReplicationRole `json:"role,omitempty" maxLength:"16"`
	Epoch    int64           `json:"epoch,omitempty"`
	Snapshot string          `json:"snapshot,omitempty" maxLength:"63" doc:"The snapshot that the replica holds."`
	Settings string          `json:"settings,omitempty" maxLength:"64" doc:"The digest of the last offer received."`
	// HandedOver says that the source has become a replica, and that its peer is to take over with Snapshot.
	HandedOver bool   `json:"handed_over,omitempty"`
	Request    string `json:"request,omitempty" maxLength:"64" doc:"Identifies a replica's request for a switch."`
	Refused    string `json:"refused,omitempty" maxLength:"64" doc:"The request that the source could not fulfil."`
	Problem    string `json:"problem,omitempty" maxLength:"1024"`
}

// ReplicaOffer creates a replica, or updates what it will be served with after a promotion.
type ReplicaOffer struct {
	ApplianceID string          `json:"appliance_id" maxLength:"24"`
	Epoch       int64           `json:"epoch"`
	Group       string          `json:"group" maxLength:"64"`
	Pool        string          `json:"pool,omitempty" maxLength:"63"`
	Every       string          `json:"every" maxLength:"32"`
	Keep        Retention       `json:"keep"`
	Faulted     bool            `json:"faulted,omitempty" doc:"Some initiator may have lost acknowledged writes."`
	Digest      string          `json:"digest" maxLength:"64" doc:"Differs between any two offers that differ."`
	Manifest    json.RawMessage `json:"manifest" doc:"The volume's manifest, with its grants and secrets."`
}

// BeginTransfer announces a snapshot whose changes follow.
type BeginTransfer struct {
	Epoch     int64     `json:"epoch"`
	Snapshot  string    `json:"snapshot" maxLength:"63"`
	CreatedAt time.Time `json:"created_at"`
	SizeBytes int64     `json:"size_bytes"`
	GroupSize int       `json:"group_size" minimum:"1" maximum:"64" doc:"How many volumes share its instant."`
	Caveat    string    `json:"caveat,omitempty" maxLength:"8192"`
}

// Transfer is a snapshot that a replica is receiving.
type Transfer struct {
	ID   string `json:"id"`
	Base string `json:"base,omitempty" doc:"The replica's snapshot that the changes must start from."`
	Done bool   `json:"done,omitempty" doc:"The snapshot is stored."`
}

package api

import "time"

// Role says what a token may do.
type Role string

// The roles.
const (
	RoleAdmin       Role = "admin"       // Everything.
	RoleProvisioner Role = "provisioner" // Volumes, snapshots and grants; no pools, tokens, adoption or purge.
	RoleNode        Role = "node"        // Register a node, and read the volumes published to it.
	RoleViewer      Role = "viewer"      // Read everything except secrets and tokens.
	RoleReplica     Role = "replica"     // For another appliance: send replicas here, and touch nothing else.
)

// Token authenticates a caller to the API.
type Token struct {
	Name      string    `json:"name"`
	Role      Role      `json:"role"`
	CreatedAt time.Time `json:"created_at"`
	Secret    string    `json:"secret,omitempty" doc:"Present only in the reply to the call that created the token."`

	Scope      string     `json:"scope,omitempty" doc:"KEY=VALUE. It sees and changes only volumes with this label."`
	QuotaBytes int64      `json:"quota_bytes,omitempty" doc:"Limits the sum of the sizes of its scope's volumes."`
	ExpiresAt  *time.Time `json:"expires_at,omitempty"`
}

// Expired reports whether the token has stopped working by the given time.
func (t Token) Expired(now time.Time) bool { return t.ExpiresAt != nil && !now.Before(*t.ExpiresAt) }

// CreateToken is the request to create a token.
type CreateToken struct {
	Name string `json:"name"`
	Role Role   `json:"role" doc:"admin, provisioner, node, viewer or replica."`

	Scope      string `json:"scope,omitempty" doc:"KEY=VALUE. Confines the token to the volumes with this label."`
	QuotaBytes int64  `json:"quota_bytes,omitempty" doc:"Limits the sum of the sizes of its scope's volumes."`
	ExpiresIn  string `json:"expires_in,omitempty" doc:"Its lifetime, such as 12h or 90d. Default: unlimited."`
}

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
)

// Token authenticates a caller to the API.
type Token struct {
	Name      string    `json:"name"`
	Role      Role      `json:"role"`
	CreatedAt time.Time `json:"created_at"`
	Secret    string    `json:"secret,omitempty" doc:"Present only in the reply to the call that created the token."`
}

// CreateToken is the request to create a token.
type CreateToken struct {
	Name string `json:"name"`
	Role Role   `json:"role" doc:"admin, provisioner, node or viewer."`
}

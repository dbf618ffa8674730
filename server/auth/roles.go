// Package auth decides who may call the API, and proves the API's own identity: tokens, roles, and the
// appliance's CA and certificate.
package auth

import (
	"slices"
	"strings"

	"stowage.dev/stowage/api"
)

// Action is a kind of call that a role may or may not make.
type Action int

// The actions.
const (
	Observe    Action = iota // Read the appliance's description and its metrics.
	Read                     // Read all but secrets and tokens.
	Provision                // Change volumes, snapshots and grants, and read their secrets.
	ActAsNode                // Register a node, and read the volumes published to it.
	Administer               // Change pools and tokens; adopt, purge and recover.
)

var rolesByAction = [...][]api.Role{
	Observe:    {api.RoleAdmin, api.RoleProvisioner, api.RoleNode, api.RoleViewer},
	Read:       {api.RoleAdmin, api.RoleProvisioner, api.RoleViewer},
	Provision:  {api.RoleAdmin, api.RoleProvisioner},
	ActAsNode:  {api.RoleAdmin, api.RoleNode},
	Administer: {api.RoleAdmin},
}

// Roles lists the roles that may take the action, as in "admin or provisioner".
func (a Action) Roles() string {
	var names []string
	for _, role := range rolesByAction[a] {
		names = append(names, string(role))
	}
	last := len(names) - 1
	if last == 0 {
		return names[0]
	}
	return strings.Join(names[:last], ", ") + " or " + names[last]
}

// Caller is the token behind a call. The zero Caller may do nothing.
type Caller struct {
	Name string
	Role api.Role
}

// May reports whether the caller's role allows action.
func (c Caller) May(action Action) bool { return slices.Contains(rolesByAction[action], c.Role) }

// Check is May with the API's error.
func (c Caller) Check(action Action) error {
	if c.May(action) {
		return nil
	}
	return api.Errorf(api.CodeForbidden, "token %q has the role %s, and this takes the role %s; use another token",
		c.Name, c.Role, action.Roles())
}

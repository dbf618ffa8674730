// Package auth decides who may call the API, and proves the API's own identity: tokens, roles, and the
// appliance's CA and certificate.
package auth

import (
	"slices"
	"strings"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/scope"
)

// Action is an operation that a role may or may not perform. The REST API and the web UI both name the action
// of each route, so rolesByAction is the only place that says which roles an operation needs.
type Action string

// The actions.
const (
	ReadInfo    Action = "ReadInfo" // The appliance's description.
	ReadMetrics Action = "ReadMetrics"
	Read        Action = "Read" // Everything else, except secrets and tokens.
	ReadSecrets Action = "ReadSecrets"

	CreateVolume   Action = "CreateVolume"
	AdoptVolume    Action = "AdoptVolume"
	UpdateVolume   Action = "UpdateVolume"
	RotatePassword Action = "RotatePassword"
	ClearFault     Action = "ClearFault"
	ChangeGrants   Action = "ChangeGrants"
	DeleteVolume   Action = "DeleteVolume"
	UndeleteVolume Action = "UndeleteVolume"
	PurgeVolume    Action = "PurgeVolume"
	MoveVolume     Action = "MoveVolume"
	ImportPath     Action = "ImportPath" // Import from a path on the appliance. An upload is CreateVolume.
	ExportVolume   Action = "ExportVolume"

	CreateSnapshot  Action = "CreateSnapshot"
	RestoreSnapshot Action = "RestoreSnapshot"
	DeleteSnapshot  Action = "DeleteSnapshot"
	CancelJob       Action = "CancelJob"

	ManageReceivers Action = "ManageReceivers" // It makes the appliance connect to any address.
	ManageSchedules Action = "ManageSchedules"
	// ScheduleBackups is needed too if the schedule has a backup target, because its retention deletes backups.
	ScheduleBackups Action = "ScheduleBackups"

	CreateBackup  Action = "CreateBackup"
	UseBackups    Action = "UseBackups"    // Restore, read or delete one backup.
	ManageBackups Action = "ManageBackups" // Targets, and all that a target holds.

	ManagePools Action = "ManagePools"
	Recover     Action = "Recover"

	ActAsNode  Action = "ActAsNode" // Register a node, and use the volumes that are published to it.
	RemoveNode Action = "RemoveNode"

	ManageGroups Action = "ManageGroups"
	ManageUsers  Action = "ManageUsers"

	ManagePeers       Action = "ManagePeers"
	ManageReplication Action = "ManageReplication"
	Promote           Action = "Promote"
	ReceiveReplicas   Action = "ReceiveReplicas" // The calls that another appliance makes as a source.

	ManageTokens Action = "ManageTokens"
)

var (
	allRoles     = []api.Role{api.RoleAdmin, api.RoleProvisioner, api.RoleNode, api.RoleViewer, api.RoleReplica}
	locals       = []api.Role{api.RoleAdmin, api.RoleProvisioner, api.RoleNode, api.RoleViewer}
	peers        = []api.Role{api.RoleAdmin, api.RoleReplica}
	readers      = []api.Role{api.RoleAdmin, api.RoleProvisioner, api.RoleViewer}
	provisioners = []api.Role{api.RoleAdmin, api.RoleProvisioner}
	nodes        = []api.Role{api.RoleAdmin, api.RoleNode}
	admins       = []api.Role{api.RoleAdmin}
)

var rolesByAction = map[Action][]api.Role{
	ReadInfo:    allRoles,
	ReadMetrics: locals,
	Read:        readers,
	ReadSecrets: provisioners,

	CreateVolume:   provisioners,
	AdoptVolume:    admins,
	UpdateVolume:   provisioners,
	RotatePassword: provisioners,
	ClearFault:     admins,
	ChangeGrants:   provisioners,
	DeleteVolume:   provisioners,
	UndeleteVolume: provisioners,
	PurgeVolume:    admins,
	MoveVolume:     provisioners,
	ImportPath:     admins,
	ExportVolume:   provisioners,

	CreateSnapshot:  provisioners,
	RestoreSnapshot: provisioners,
	DeleteSnapshot:  provisioners,
	CancelJob:       provisioners,

	ManageReceivers: admins,
	ManageSchedules: provisioners,
	ScheduleBackups: admins,

	CreateBackup:  provisioners,
	UseBackups:    admins,
	ManageBackups: admins,

	ManagePools: admins,
	Recover:     admins,

	ActAsNode:  nodes,
	RemoveNode: admins,

	ManageGroups: provisioners,
	ManageUsers:  admins,

	ManagePeers:       admins,
	ManageReplication: provisioners,
	Promote:           admins,
	ReceiveReplicas:   peers,

	ManageTokens: admins,
}

// Known reports whether the action is one of the constants above.
func (a Action) Known() bool { return rolesByAction[a] != nil }

// Roles lists the roles that may perform the action, as in "admin or provisioner".
func (a Action) Roles() string { return listRoles(rolesByAction[a]) }

// AllRoles lists every role, for help texts and error messages.
func AllRoles() string { return listRoles(allRoles) }

func listRoles(roles []api.Role) string {
	var names []string
	for _, role := range roles {
		names = append(names, string(role))
	}
	last := len(names) - 1
	if last <= 0 {
		return strings.Join(names, "")
	}
	return strings.Join(names[:last], ", ") + " or " + names[last]
}

// Caller is the token behind a call. The zero Caller may do nothing.
type Caller struct {
	Name  string
	Role  api.Role
	Scope scope.Scope
}

// May reports whether the caller's role and scope allow action.
func (c Caller) May(action Action) bool { return c.Check(action) == nil }

// Check returns the API's "forbidden" error unless the caller's role and scope allow action.
func (c Caller) Check(action Action) error {
	if c.Scope.IsSet() && !slices.Contains(scopedActions, action) {
		return c.outOfScope()
	}
	if slices.Contains(rolesByAction[action], c.Role) {
		return nil
	}
	return api.Errorf(api.CodeForbidden, "token %q has the role %s, and this needs the role %s; use another token",
		c.Name, c.Role, action.Roles())
}

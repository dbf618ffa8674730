package scope

import (
	"strings"

	"stowage.dev/stowage/api"
)

// Two clusters may both have a node "worker-1". So a node that registers with a scoped token is stored as
// "worker-1@cluster=a". Callers without a scope see that name, and the scope's own tokens see "worker-1".

// nodeSuffix is in lower case, as a node's name is, and has no slash, so that the name fits into a URL's path.
func (s Scope) nodeSuffix() string {
	if !s.IsSet() {
		return ""
	}
	return "@" + strings.ReplaceAll(strings.ToLower(s.String()), "/", "~")
}

// StoredNode returns the stored name of the node that the caller names. With another scope's suffix, the result is no
// valid name.
func (s Scope) StoredNode(typed string) string {
	if !s.IsSet() {
		return typed
	}
	return strings.TrimSuffix(api.Fold(typed), s.nodeSuffix()) + s.nodeSuffix()
}

// ShownNode returns the name by which the caller knows a stored node, and false if it may not see the node.
func (s Scope) ShownNode(stored string) (string, bool) {
	return strings.CutSuffix(stored, s.nodeSuffix())
}

// StoredWho is [Scope.StoredNode] for the subject of a grant, which need not be a node.
func (s Scope) StoredWho(typed string) string {
	if name, isNode := strings.CutPrefix(api.Fold(typed), api.NodePrefix); isNode {
		return api.NodePrefix + s.StoredNode(name)
	}
	return typed
}

// ShownWho is [Scope.ShownNode] for the subject of a grant.
func (s Scope) ShownWho(stored string) (string, bool) {
	if strings.HasPrefix(stored, api.NodePrefix) {
		return s.ShownNode(stored)
	}
	return stored, true
}

// StoredGrants returns grants with the stored names of their nodes.
func (s Scope) StoredGrants(typed []api.Grant) (stored []api.Grant) {
	for _, grant := range typed {
		grant.Who = s.StoredWho(grant.Who)
		stored = append(stored, grant)
	}
	return stored
}

// ShowVolume gives a volume's grants the names that the caller knows, drops those to the nodes of others, and redacts
// its problem.
func (s Scope) ShowVolume(volume *api.Volume) {
	if !s.IsSet() {
		return
	}
	volume.Problem = s.Redact(volume.Problem)
	grants, pending := volume.Grants, volume.PendingGrants
	volume.Grants, volume.PendingGrants = []api.Grant{}, nil
	for _, grant := range grants {
		if who, shown := s.ShownWho(grant.Who); shown {
			grant.Who = who
			volume.Grants = append(volume.Grants, grant)
		}
	}
	for _, change := range pending {
		if who, shown := s.ShownWho(change.Who); shown {
			if change.Who = who; change.Grant != nil {
				change.Grant = new(*change.Grant)
				change.Grant.Who = who
			}
			volume.PendingGrants = append(volume.PendingGrants, change)
		}
	}
}

// Package grants holds the rules of a volume's access list: how a client is written, and which grants can stand
// together. It has no state.
package grants

import (
	"slices"
	"strings"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/report"
)

// Max is the limit of grants on one volume.
const Max = 1024

// List is a volume's grants, with at most one for each client. Its methods never modify it in place.
type List []api.Grant

// NodeOf returns the name of the node that a grant names, if it is a grant to a node.
func NodeOf(grant api.Grant) (name string, isNode bool) {
	return strings.CutPrefix(grant.Who, api.NodePrefix)
}

// IsNode reports whether a grant is to a Kubernetes node.
func IsNode(grant api.Grant) bool { return strings.HasPrefix(grant.Who, api.NodePrefix) }

// To returns the grant with this canonical Who.
func (l List) To(who string) (api.Grant, bool) {
	if i := l.index(who); i >= 0 {
		return l[i], true
	}
	return api.Grant{}, false
}

func (l List) index(who string) int {
	return slices.IndexFunc(l, func(g api.Grant) bool { return g.Who == who })
}

// DirectNode returns the Who of a node that mounts the volume from Lustre, bypassing the gateways, or "".
func (l List) DirectNode() string {
	if i := slices.IndexFunc(l, func(g api.Grant) bool { return g.Direct }); i >= 0 {
		return l[i].Who
	}
	return ""
}

// Without returns the list without the grants that match.
func (l List) Without(match func(api.Grant) bool) List {
	return slices.DeleteFunc(slices.Clone(l), match)
}

// With returns the list with grant added, or replacing the one with the same Who, which must be canonical. An error
// names the volume, and is attributed to field.
func (l List) With(grant api.Grant, volume, field string) (List, error) {
	if !IsNode(grant) && (grant.Exclusive || grant.Direct) {
		return l, report.Invalid(field,
			"only a grant to a node can be exclusive or direct, and %s is not a node; leave those out", grant.Who)
	}
	for _, other := range l {
		if other.Who != grant.Who && IsNode(other) && IsNode(grant) && (other.Exclusive || grant.Exclusive) {
			return l, api.Errorf(api.CodeInUse, "volume %q is published to %s, and can have only one node; unpublish "+
				"it there first, or if that node is dead, give it the out-of-service taint", volume,
				other.Who).At(field)
		}
	}
	if i := l.index(grant.Who); i >= 0 {
		return slices.Replace(slices.Clone(l), i, i+1, grant), nil
	}
	if _, isGroup := GroupOf(grant); isGroup && l.countGroups() >= MaxGroups {
		return l, api.Errorf(api.CodeTooLarge,
			"volume %q has grants to %d groups, which is the limit; merge some of them", volume, MaxGroups).At(field)
	}
	if len(l) >= Max {
		return l, api.Errorf(api.CodeTooLarge,
			"volume %q has %d grants, which is the limit; grant a network instead", volume, Max).At(field)
	}
	return append(slices.Clip(l), grant), nil
}

// DescribeOptions returns a grant's options for a message, each after a comma.
func DescribeOptions(grant api.Grant) string {
	var text string
	for _, option := range []struct {
		set  bool
		name string
	}{
		{grant.ReadOnly, "read-only"}, {grant.RootSquash, "root squashed"}, {grant.AnyPort, "from any port"},
		{grant.NoRootSquash, "root not squashed"},
		{grant.Exclusive, "as the only node"}, {grant.Direct, "mounting Lustre directly"},
	} {
		if option.set {
			text += ", " + option.name
		}
	}
	return text
}

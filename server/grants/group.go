package grants

import (
	"strings"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store"
)

// MaxGroups is the most client groups that one volume's grants may name. Its manifest holds a copy of each.
const MaxGroups = 8

// Group is one revision of a group of clients. It is never modified.
type Group struct {
	Name string `json:"name"`
	// ID tells the group from others that have had its name, here or on another appliance.
	ID store.ID `json:"id"`
	// Revision grows with each change. It follows the clock, so that those of two appliances can be compared.
	Revision int64    `json:"revision"`
	Members  []string `json:"members"`

	Clients []api.Who `json:"-"` // The parsed members. Only a Group from [Groups.Lookup] has them.
}

// Groups is what volumes need of the groups of clients.
type Groups interface {
	// Lookup returns the current revision of a group, or nil. It never blocks.
	Lookup(name string) *Group
	// Import adds or updates a group from the copy in a manifest, unless a later revision is known.
	Import(saved Group) error
}

// GroupOf returns the name of the client group that a grant names, if it is a grant to a group.
func GroupOf(grant api.Grant) (name string, isGroup bool) {
	return strings.CutPrefix(grant.Who, api.GroupPrefix)
}

// GroupNotFound returns the error for a name that no group has.
func GroupNotFound(name string) *api.Error {
	return api.Errorf(api.CodeNotFound, "there is no group %.70q; `stowage group list` shows them", name)
}

func (l List) countGroups() (count int) {
	for _, grant := range l {
		if _, isGroup := GroupOf(grant); isGroup {
			count++
		}
	}
	return count
}

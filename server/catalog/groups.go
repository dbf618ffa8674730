package catalog

import (
	"slices"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/grants"
	"stowage.dev/stowage/server/record"
)

// Select returns the volumes that match, with those in the trash, in no order.
func (c *Catalog) Select(match func(*Volume) bool) []*Volume {
	c.mu.RLock()
	defer c.mu.RUnlock()
	var selected []*Volume
	for _, v := range c.volumes {
		if match(v) {
			selected = append(selected, v)
		}
	}
	return selected
}

// WithoutCommits calls do under the commit lock.
func (c *Catalog) WithoutCommits(do func() error) error {
	c.commitMu.Lock()
	defer c.commitMu.Unlock()
	return do()
}

// HasOutdatedGroups reports whether a client group that r's grants name has changed since r was committed.
func (c *Catalog) HasOutdatedGroups(r *record.Volume) bool {
	updated := *r
	return c.updateGroups(&updated)
}

// updateGroups stores in r a copy of each client group that r's grants name, so that the volume's manifest is enough to
// rebuild those groups. It drops the grant to a group that is gone, which only a volume from the trash or from
// elsewhere can have.
func (c *Catalog) updateGroups(r *record.Volume) (changed bool) {
	var current []grants.Group
	kept := r.Grants.Without(func(grant api.Grant) bool {
		name, isGroup := grants.GroupOf(grant)
		if !isGroup {
			return false
		}
		group := r.GrantedGroup(name, c.config.Groups)
		if group != nil {
			current = append(current, *group)
		}
		return group == nil
	})
	same := func(a, b grants.Group) bool { return a.ID == b.ID && a.Revision == b.Revision }
	if len(kept) == len(r.Grants) && slices.EqualFunc(current, r.Groups, same) {
		return false
	}
	r.Grants, r.Groups = kept, current
	r.Pending |= record.PendingManifest
	return true
}

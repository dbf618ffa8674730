package volumes

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/grants"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/server/record"
)

// groupSyncsPerPool bounds the volumes of one pool that follow a change of a group at the same time.
const groupSyncsPerPool = 16

// GroupGrants applies the changes of groups of clients to the volumes that have grants to those groups.
type GroupGrants struct{ lists *accessLists }

// GroupGrants returns what the registry of groups calls.
func (s *Service) GroupGrants() GroupGrants { return GroupGrants{s.lists} }

// granted returns the volumes that have a grant to a group or a pending change of one, with those in the trash.
func (g GroupGrants) granted(name string) []*catalog.Volume {
	return g.lists.catalog.Select(func(v *catalog.Volume) bool {
		return g.lists.isPending(v, api.GroupPrefix+name) || v.Record().SavedGroup(name) != nil
	})
}

// Counts returns how many volumes outside the trash have a grant to each group.
func (g GroupGrants) Counts() map[string]int {
	counts := map[string]int{}
	for _, v := range g.lists.catalog.Live() {
		for _, group := range v.Record().Groups {
			counts[group.Name]++
		}
	}
	return counts
}

// WithGrantsFrozen calls do with the names of the volumes outside the trash that have a grant to a group. No grant is
// committed until do returns.
func (g GroupGrants) WithGrantsFrozen(name string, do func(granted []string) error) error {
	return g.lists.catalog.WithoutCommits(func() error {
		trashed := func(v *catalog.Volume) bool { return v.Record().Trashed() }
		return do(catalog.Names(slices.DeleteFunc(g.granted(name), trashed)))
	})
}

// CheckRemoval refuses a removal of members after which some client would have more rights on some volume.
func (g GroupGrants) CheckRemoval(before, after *grants.Group) error {
	exports := g.lists.exports
	for _, v := range g.granted(after.Name) {
		r := exports.Enforced(v)
		gain, widens := access.FindGain(exports.AccessGrantsWith(&r, before), exports.AccessGrantsWith(&r, after))
		if widens && !r.Trashed() {
			return wouldWiden(r.Name, "the removal from "+api.GroupPrefix+after.Name, gain)
		}
	}
	return nil
}

// Apply makes new requests follow a group's current members, and queues the rest of the work. It never blocks.
func (g GroupGrants) Apply(name string) {
	for _, v := range g.granted(name) {
		g.lists.exports.Apply(v)
		g.lists.reconciler.Enqueue(v)
	}
}

// Sync waits until every volume has fenced the clients that were removed from a group, and has synced its manifest. A
// pool that hangs delays no other.
func (g GroupGrants) Sync(ctx context.Context, name string) error {
	byPool := map[*pools.Pool][]*catalog.Volume{}
	for _, v := range g.granted(name) {
		byPool[v.Pool] = append(byPool[v.Pool], v)
	}
	var all errgroup.Group
	for _, volumes := range byPool {
		all.Go(func() error {
			g.lists.reconciler.Republish(volumes) // SMB clients are cut off here, before any wait for a Lock.
			onPool, ctx := errgroup.WithContext(ctx)
			onPool.SetLimit(groupSyncsPerPool)
			for _, v := range volumes {
				onPool.Go(func() error {
					if ctx.Err() != nil {
						return api.Errorf(api.CodeUnavailable, "%s is still to be synced", v.Subject().Title)
					}
					return g.lists.syncGrants(ctx, v)
				})
			}
			return onPool.Wait()
		})
	}
	return all.Wait()
}

// IsSynced reports whether the background work has done all that Sync would wait for. It never blocks.
func (g GroupGrants) IsSynced(name string) bool {
	return !slices.ContainsFunc(g.granted(name), func(v *catalog.Volume) bool {
		if !v.Lock.TryLock() {
			return true
		}
		defer v.Lock.Unlock()
		r := v.Record()
		outdated := r.Pending&record.PendingManifest != 0 || g.lists.catalog.HasOutdatedGroups(r)
		return g.lists.reconciler.IsQueued(v) || outdated && r.State != api.StateFailed
	})
}

// checkGroupGrant refuses a new grant to a group that does not exist.
func (l *accessLists) checkGroupGrant(r *record.Volume, grant api.Grant) error {
	if name, isGroup := grants.GroupOf(grant); isGroup && r.SavedGroup(name) == nil && l.groups.Lookup(name) == nil {
		return grants.GroupNotFound(name)
	}
	return nil
}

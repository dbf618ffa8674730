package fleet

import (
	"cmp"
	"context"
	"slices"
	"time"

	"stowage.dev/stowage/api"
)

// lookupTimeout bounds the wait for one appliance's answer to a lookup.
const lookupTimeout = 15 * time.Second

// match is a volume, a snapshot or a group, together with the appliance that has it.
type match[T api.Volume | api.Snapshot | api.SnapshotGroup] struct {
	Appliance *Appliance
	Item      T
}

// Volume finds a volume by its ID, or by a name that only one volume has.
func (f *Fleet) Volume(ctx context.Context, handle string) (*Appliance, api.Volume, error) {
	return f.volume(ctx, handle, api.Errorf(api.CodeNotFound, "no appliance has a volume %q", handle),
		func(ctx context.Context, a *Appliance) (api.Volume, error) { return a.Volume(ctx, handle) })
}

// PublishedVolume is like Volume, but finds only the volumes that are published to node, and includes their secrets.
func (f *Fleet) PublishedVolume(ctx context.Context, node, handle string) (*Appliance, api.Volume, error) {
	return f.volume(ctx, handle,
		api.Errorf(api.CodeNotFound, "no appliance has published a volume %q to node %q", handle, node),
		func(ctx context.Context, a *Appliance) (api.Volume, error) {
			return a.PublishedVolume(ctx, node, handle)
		})
}

func (f *Fleet) volume(ctx context.Context, handle string, missing error,
	get func(context.Context, *Appliance) (api.Volume, error),
) (*Appliance, api.Volume, error) {
	if !isName(handle) && !api.IsID(handle) {
		return nil, api.Volume{}, missing
	}
	// After a pool was taken over, its old appliance still lists the volumes, as offline.
	live := func(volume api.Volume) bool { return volume.State != api.StateOffline }
	found, err := queryAll(ctx, f, get, func(volume api.Volume) verdict {
		switch {
		case !f.epochs.isCurrent(volume) || IsReplica(volume) || !live(volume):
			return inconclusive
		case volume.Replication != nil:
			return provisional
		case api.IsID(handle) && !f.epochs.has(volume.ID): // It may be a restored backup of a promoted volume.
			return provisional
		}
		return inconclusive
	})
	if err == nil {
		found, err = f.epochs.currentCopies(found)
	}
	if err != nil {
		return nil, api.Volume{}, err
	}
	if len(found) == 0 {
		return nil, api.Volume{}, missing
	}
	best := found[0]
	for _, other := range found[1:] {
		if other.Item.ID != best.Item.ID {
			return nil, api.Volume{}, api.Errorf(api.CodePrecondition,
				"appliances %q and %q both have a volume %q; give the ID (%s or %s) as the volumeHandle",
				best.Appliance.Name, other.Appliance.Name, handle, best.Item.ID, other.Item.ID)
		}
		if live(other.Item) {
			best = other
		}
	}
	return best.Appliance, best.Item, nil
}

// Snapshot finds a snapshot by its ID.
func (f *Fleet) Snapshot(ctx context.Context, id string) (*Appliance, api.Snapshot, error) {
	missing := api.Errorf(api.CodeNotFound, "no appliance has a snapshot with the ID %q", id)
	if !api.IsID(id) {
		return nil, api.Snapshot{}, missing
	}
	found, err := queryAll(ctx, f,
		func(ctx context.Context, a *Appliance) (api.Snapshot, error) { return a.Snapshot(ctx, id) },
		func(snapshot api.Snapshot) verdict { return decisiveIf(snapshot.State != api.StateOffline) })
	if err != nil {
		return nil, api.Snapshot{}, err
	}
	if len(found) == 0 {
		return nil, api.Snapshot{}, missing
	}
	return found[0].Appliance, found[0].Item, nil
}

// SnapshotGroup finds a group of snapshots by its ID.
func (f *Fleet) SnapshotGroup(ctx context.Context, id string) (*Appliance, api.SnapshotGroup, error) {
	missing := api.Errorf(api.CodeNotFound, "no appliance has a snapshot group with the ID %q", id)
	if !api.IsID(id) {
		return nil, api.SnapshotGroup{}, missing
	}
	offline := func(snapshot api.Snapshot) bool { return snapshot.State == api.StateOffline }
	found, err := queryAll(ctx, f,
		func(ctx context.Context, a *Appliance) (api.SnapshotGroup, error) { return a.SnapshotGroup(ctx, id) },
		func(group api.SnapshotGroup) verdict {
			return decisiveIf(!slices.ContainsFunc(group.Snapshots, offline))
		})
	if err != nil || len(found) == 0 {
		return nil, api.SnapshotGroup{}, cmp.Or(err, error(missing))
	}
	return found[0].Appliance, found[0].Item, nil
}

// verdict says how conclusive one appliance's answer to a lookup is.
type verdict int

const (
	inconclusive verdict = iota
	provisional          // It stands unless another appliance soon has a better one.
	decisive
)

func decisiveIf(condition bool) verdict {
	if condition {
		return decisive
	}
	return inconclusive
}

// queryAll queries all appliances in parallel. It returns a decisive result at once and alone, so that an unreachable
// appliance does not delay lookups on the others. Without a decisive or provisional result, an appliance that fails to
// answer is an error, because its volumes must never be mistaken for deleted ones.
func queryAll[T api.Volume | api.Snapshot | api.SnapshotGroup](ctx context.Context, f *Fleet,
	get func(context.Context, *Appliance) (T, error), judge func(T) verdict,
) ([]match[T], error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	type answer struct {
		match[T]
		err error
	}
	answers := make(chan answer, len(f.appliances))
	for _, appliance := range f.appliances {
		go func() {
			item, err := get(ctx, appliance)
			answers <- answer{match[T]{appliance, item}, err}
		}()
	}
	var found []match[T]
	var failure error
	var enough <-chan time.Time // Set by the first provisional result.
	for range f.appliances {
		var next answer
		select {
		case next = <-answers:
		case <-enough:
			return found, nil
		}
		if next.err != nil {
			if code := api.CodeOf(next.err); code != api.CodeNotFound && code != api.CodeNodeNotFound {
				failure = next.Appliance.WrapError(next.err)
			}
			continue
		}
		switch result := judge(next.Item); {
		case result == decisive:
			return []match[T]{next.match}, nil
		case result == provisional && enough == nil:
			enough = time.After(promotionWait)
		}
		found = append(found, next.match)
	}
	if enough != nil {
		return found, nil
	}
	return found, failure
}

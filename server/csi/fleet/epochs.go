package fleet

import (
	"slices"
	"sync"
	"time"

	"stowage.dev/stowage/api"
)

// promotionWait is how long a lookup that has found a volume waits for the other appliances, one of which may have
// promoted its replica. After that, they count as down.
const promotionWait = time.Second

// epochs remembers the highest epoch in which each replicated volume has been seen since the driver started.
type epochs struct {
	mu   sync.Mutex // Guards byID.
	byID map[string]int64
}

// isCurrent notes a volume's epoch, and reports whether no higher one has been seen. A volume without an epoch is
// current: it has never been replicated, or has been restored from a backup.
func (e *epochs) isCurrent(volume api.Volume) bool {
	if volume.Replication == nil {
		return true
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.byID == nil {
		e.byID = map[string]int64{}
	}
	e.byID[volume.ID] = max(e.byID[volume.ID], volume.Replication.Epoch)
	return volume.Replication.Epoch == e.byID[volume.ID]
}

// has reports whether a volume has been seen with an epoch.
func (e *epochs) has(id string) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.byID[id] > 0
}

// IsReplica reports whether a volume is only the copy of one on another appliance.
func IsReplica(volume api.Volume) bool {
	return volume.Replication != nil && volume.Replication.Role == api.ReplicationReplica
}

// currentCopies leaves out the replicas, the sources that a promotion has replaced, and the backups that were restored
// with the ID of a source. It fails if that leaves nothing of a volume that still exists. A replica that is found alone
// has outlived its source.
func (e *epochs) currentCopies(found []match[api.Volume]) (current []match[api.Volume], err error) {
	for _, m := range found {
		isRestored := m.Item.Replication == nil && slices.ContainsFunc(found, func(other match[api.Volume]) bool {
			return other.Item.ID == m.Item.ID && other.Item.Replication != nil && e.isCurrent(other.Item) &&
				!IsReplica(other.Item)
		})
		if e.isCurrent(m.Item) && !IsReplica(m.Item) && !isRestored {
			current = append(current, m)
		}
	}
	if len(current) > 0 || len(found) == 0 || len(found) == 1 && IsReplica(found[0].Item) {
		return current, nil
	}
	return nil, api.Errorf(api.CodeUnavailable, "volume %q on appliance %q is a replica or has been replaced by one, "+
		"and no appliance that answers serves it; see `stowage replication list` there",
		found[0].Item.Name, found[0].Appliance.Name)
}

// WithoutCopies removes the replicas from a list, and the sources that a promotion is known to have replaced.
func (f *Fleet) WithoutCopies(volumes []api.Volume) []api.Volume {
	for _, volume := range volumes {
		f.epochs.isCurrent(volume) // A later entry may have the higher epoch.
	}
	return slices.DeleteFunc(volumes, func(v api.Volume) bool { return IsReplica(v) || !f.epochs.isCurrent(v) })
}

// Package removal describes what deleting a volume, purging it or removing a pool will do, so that the command line
// and the web UI say the same before they ask for confirmation.
package removal

import (
	"context"
	"fmt"
	"strings"

	"stowage.dev/stowage/api"
)

// maxNames is how many items of a list are named. The rest are counted.
const maxNames = 10

// Inventory lists what an appliance holds.
type Inventory interface {
	Volumes(context.Context, api.VolumeFilter) (api.Page[api.Volume], error)
	Snapshots(context.Context, api.SnapshotFilter) (api.Page[api.Snapshot], error)
}

// FinalDelete returns why a delete of the volume cannot be undone, or "" if the volume will stay in the trash.
func FinalDelete(volume api.Volume) string {
	switch {
	case volume.State == api.StateCreating || volume.State == api.StateFailed:
		return "The volume has never been ready, so it does not go to the trash."
	case volume.DeleteIsFinal:
		return fmt.Sprintf("Pool %q is short of space, so the volume will be purged from the trash at once. "+
			"This cannot be undone.", volume.Pool)
	}
	return ""
}

// KeptAfterPurge says which of a deleted volume's data outlives its purge, or returns "" if none does.
func KeptAfterPurge(ctx context.Context, inventory Inventory, volume api.Volume) (string, error) {
	snapshots, err := snapshotNames(ctx, inventory, api.SnapshotFilter{Volume: volume.ID}, volume.Pool)
	var sentences []string
	if volume.AdoptedPath != "" {
		sentences = append(sentences, volume.AdoptedPath+" stays as it is.")
	}
	if snapshots.count > 0 {
		sentences = append(sentences, "Its snapshots keep their data until they are deleted: "+snapshots.String()+".")
	}
	return strings.Join(sentences, " "), err
}

// DroppedWithPool names what the inventory loses when a pool is removed, or returns "" if it loses nothing else.
// It fails if the pool is online and in use, since the removal would be refused.
func DroppedWithPool(ctx context.Context, inventory Inventory, pool api.Pool) (string, error) {
	volumes, err := volumeNames(ctx, inventory, api.VolumeFilter{Pool: pool.Name})
	if err != nil {
		return "", err
	}
	trash, err := volumeNames(ctx, inventory, api.VolumeFilter{Pool: pool.Name, Deleted: true})
	if err != nil {
		return "", err
	}
	snapshots, err := snapshotNames(ctx, inventory, api.SnapshotFilter{}, pool.Name)
	if err != nil {
		return "", err
	}
	var parts []string
	add := func(what string, list names) {
		if list.count > 0 {
			parts = append(parts, fmt.Sprintf("%s (%s)", what, list))
		}
	}
	add("volumes", volumes)
	add("snapshots", snapshots)
	if len(parts) > 0 && pool.State == api.PoolOnline {
		return "", api.Errorf(api.CodeInUse, "pool %q holds %s; delete them first", pool.Name,
			strings.Join(parts, " and "))
	}
	if add("deleted volumes", trash); len(parts) == 0 {
		return "", nil
	}
	return fmt.Sprintf("Its %s leave the inventory with it. Adding the pool again and recovering brings them back.",
		strings.Join(parts, " and ")), nil
}

// names keeps the first few names of a list, and counts all.
type names struct {
	first []string
	count int
}

func (n *names) add(name string) {
	if n.count++; n.count <= maxNames {
		n.first = append(n.first, name)
	}
}

func (n names) String() string {
	if more := n.count - len(n.first); more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(n.first, ", "), more)
	}
	return strings.Join(n.first, ", ")
}

func volumeNames(ctx context.Context, inventory Inventory, filter api.VolumeFilter) (list names, err error) {
	for {
		page, err := inventory.Volumes(ctx, filter)
		for _, volume := range page.Items {
			list.add(volume.Name)
		}
		if filter.Cursor = page.NextCursor; err != nil || filter.Cursor == "" {
			return list, err
		}
	}
}

func snapshotNames(
	ctx context.Context, inventory Inventory, filter api.SnapshotFilter, pool string,
) (list names, err error) {
	for {
		page, err := inventory.Snapshots(ctx, filter)
		for _, snapshot := range page.Items {
			if snapshot.Pool == pool {
				list.add(snapshot.VolumeName + "@" + snapshot.Name)
			}
		}
		if filter.Cursor = page.NextCursor; err != nil || filter.Cursor == "" {
			return list, err
		}
	}
}

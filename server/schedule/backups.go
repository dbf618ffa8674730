package schedule

import (
	"context"
	"time"
)

// Backups is what a schedule needs to copy its snapshots to a backup target. Its methods are safe for concurrent use.
type Backups interface {
	// CheckTarget returns an API error unless the target exists and takes backups. It reads only memory.
	CheckTarget(target string) error
	// BackUpScheduled copies ready snapshots of one instant, given by ID, to a target, and waits until that has ended
	// or ctx has. Only after a success does it apply retention: for each volume, it passes the points in time of the
	// schedule's backups to expired, and deletes those for which that returns true. A failed prune is an error.
	BackUpScheduled(
		ctx context.Context, target, schedule string, snapshotIDs []string, expired func([]time.Time) []bool,
	) error
}

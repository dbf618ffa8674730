package powercut

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/api/client"
)

// reconcileTimeout limits the wait for the work that start-up leaves to the background.
const reconcileTimeout = time.Minute

// listing is all that the inventory holds.
type listing struct {
	volumes   []api.Volume // Includes the volumes in the trash.
	snapshots []api.Snapshot
	tokens    []api.Token
}

// retryUntilTimeout repeats check until it passes, or returns its last error.
func retryUntilTimeout(check func() error) error {
	for deadline := time.Now().Add(reconcileTimeout); ; time.Sleep(20 * time.Millisecond) {
		if err := check(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

func list(ctx context.Context, c *client.Client) (listing, error) {
	live, liveErr := c.Volumes(ctx, api.VolumeFilter{})
	trash, trashErr := c.Volumes(ctx, api.VolumeFilter{Deleted: true})
	snapshots, snapshotsErr := c.Snapshots(ctx, api.SnapshotFilter{})
	tokens, tokensErr := c.Tokens(ctx, api.Paging{})
	return listing{slices.Concat(live.Items, trash.Items), snapshots.Items, tokens.Items},
		errors.Join(liveErr, trashErr, snapshotsErr, tokensErr)
}

// checkReconciled requires every change to be finished or undone, and the pools to hold exactly what is listed.
func (l listing) checkReconciled(pools map[string]string) error {
	var want, have []string
	var problems []error
	expect := func(name string, state api.State, elements ...string) {
		switch dir := filepath.Join(elements...); state {
		case api.StateReady, api.StateDeleted:
			want = append(want, dir, filepath.Join(dir, "data"), filepath.Join(dir, "manifest.json"))
		case api.StateFailed:
		default:
			problems = append(problems, fmt.Errorf("%s is still %s", name, state))
		}
	}
	for _, v := range l.volumes {
		expect(v.Name, v.State, pools[v.Pool], "volumes", v.ID)
	}
	for _, s := range l.snapshots {
		expect(s.VolumeName+"@"+s.Name, s.State, pools[s.Pool], "snapshots", s.ID)
	}
	for _, pool := range pools {
		markers, _ := filepath.Glob(filepath.Join(pool, "moves", "*.json"))
		have = append(have, markers...)
		for _, kind := range []string{"volumes", "snapshots"} {
			for _, name := range []string{"", "data", "manifest.json", "incoming", "restored", "outgoing"} {
				paths, _ := filepath.Glob(filepath.Join(pool, kind, "*", name)) // It fails only on a bad pattern.
				have = append(have, paths...)
			}
		}
	}
	for _, path := range have {
		if !slices.Contains(want, path) {
			problems = append(problems, fmt.Errorf("%s is an orphan", path))
		}
	}
	for _, path := range want {
		if !slices.Contains(have, path) {
			problems = append(problems, fmt.Errorf("%s is missing", path))
		}
	}
	return errors.Join(problems...)
}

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

// settleWithin bounds the work that start-up leaves to the background.
const settleWithin = time.Minute

// listing is all that the inventory holds.
type listing struct {
	volumes   []api.Volume // With the trash.
	snapshots []api.Snapshot
	tokens    []api.Token
}

// patiently repeats check until it passes, or returns its last error.
func patiently(check func() error) error {
	for deadline := time.Now().Add(settleWithin); ; time.Sleep(20 * time.Millisecond) {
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
	return listing{slices.Concat(live.Items, trash.Items), snapshots.Items, tokens.Items}, errors.Join(liveErr, trashErr, snapshotsErr, tokensErr)
}

// checkSettled requires every change to be done or undone, and the pools to hold just what is listed.
func (l listing) checkSettled(pools map[string]string) error {
	var want, have []string
	var unsettled []error
	expect := func(name string, state api.State, folder ...string) {
		switch dir := filepath.Join(folder...); state {
		case api.StateReady, api.StateDeleted:
			want = append(want, dir, filepath.Join(dir, "data"), filepath.Join(dir, "manifest.json"))
		case api.StateFailed:
		default:
			unsettled = append(unsettled, fmt.Errorf("%s is still %s", name, state))
		}
	}
	for _, v := range l.volumes {
		expect(v.Name, v.State, pools[v.Pool], "volumes", v.ID)
	}
	for _, s := range l.snapshots {
		expect(s.VolumeName+"@"+s.Name, s.State, pools[s.Pool], "snapshots", s.ID)
	}
	for _, pool := range pools {
		for _, kind := range []string{"volumes", "snapshots"} {
			for _, name := range []string{"", "data", "manifest.json", "incoming", "restored", "outgoing"} {
				paths, _ := filepath.Glob(filepath.Join(pool, kind, "*", name)) // It fails only on a bad pattern.
				have = append(have, paths...)
			}
		}
	}
	for _, path := range have {
		if !slices.Contains(want, path) {
			unsettled = append(unsettled, fmt.Errorf("%s is an orphan", path))
		}
	}
	for _, path := range want {
		if !slices.Contains(have, path) {
			unsettled = append(unsettled, fmt.Errorf("%s is missing", path))
		}
	}
	return errors.Join(unsettled...)
}

package powercut

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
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

// checkReconciled requires every change to be finished or undone, and the pools to hold exactly what is listed,
// apart from the copies that interrupted moves have left.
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
		for _, kind := range []string{"volumes", "snapshots"} {
			for _, name := range []string{"", "data", "manifest.json", "incoming", "restored", "outgoing"} {
				paths, _ := filepath.Glob(filepath.Join(pool, kind, "*", name)) // It fails only on a bad pattern.
				have = append(have, paths...)
			}
		}
	}
	for _, path := range have {
		if !slices.Contains(want, path) && !isHiddenByMove(path, pools) {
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

func moveMarkers(pool string) []string {
	markers, _ := filepath.Glob(filepath.Join(pool, "moves", "*.json")) // It fails only on a bad pattern.
	return markers
}

// isHiddenByMove reports whether a path belongs to a volume or a snapshot that a marker in its pool names. The pool's
// next maintenance removes such a copy, and waiting for that after every cut would take most of a run's time.
func isHiddenByMove(path string, pools map[string]string) bool {
	for _, pool := range pools {
		inPool, ok := strings.CutPrefix(path, pool+"/")
		if ok && slices.ContainsFunc(moveMarkers(pool), func(marker string) bool {
			text, _ := os.ReadFile(marker)
			return strings.Contains(string(text), strings.Split(inPool, "/")[1])
		}) {
			return true
		}
	}
	return false
}

func checkMovesConcluded(pools map[string]string) error {
	for _, pool := range pools {
		if markers := moveMarkers(pool); len(markers) > 0 {
			return fmt.Errorf("the markers %q remain", markers)
		}
	}
	return nil
}

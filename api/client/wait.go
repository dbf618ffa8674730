package client

import (
	"context"
	"strings"
	"time"

	"stowage.dev/stowage/api"
)

const (
	firstPoll   = 10 * time.Millisecond
	slowestPoll = 500 * time.Millisecond
)

// WaitForVolume polls a volume that a call has just returned until its clone or restore has ended,
// and returns an error if that failed. It calls report, if not nil, while the work goes on.
func (c *Client) WaitForVolume(ctx context.Context, volume api.Volume, report func(api.Progress)) (api.Volume, error) {
	restoring := volume.State == api.StateRestoring
	for pause := firstPoll; volume.State == api.StateCreating || volume.State == api.StateRestoring; pause *= 2 {
		pause = min(pause, slowestPoll)
		if err := reportAndSleep(ctx, pause, volume.Progress, report); err != nil {
			return volume, err
		}
		next, err := c.Volume(ctx, volume.ID)
		if err != nil {
			return volume, err
		}
		volume = next
	}
	// A restore that fails leaves the volume ready, as it was, with a problem. One that works may leave a fault.
	onlyFaulted := strings.Contains(volume.Problem, api.FaultRestored) &&
		!strings.Contains(volume.Problem, api.ProblemNotRestored)
	if volume.State == api.StateFailed || (restoring && volume.Problem != "" && !onlyFaulted) {
		return volume, api.Errorf(api.CodeInternal, "volume %q: %s", volume.Name, volume.Problem)
	}
	return volume, nil
}

// WaitForSnapshot is WaitForVolume for a snapshot's copy.
func (c *Client) WaitForSnapshot(
	ctx context.Context, snapshot api.Snapshot, report func(api.Progress),
) (api.Snapshot, error) {
	for pause := firstPoll; snapshot.State == api.StateCreating; pause *= 2 {
		pause = min(pause, slowestPoll)
		if err := reportAndSleep(ctx, pause, snapshot.Progress, report); err != nil {
			return snapshot, err
		}
		next, err := c.Snapshot(ctx, snapshot.ID)
		if err != nil {
			return snapshot, err
		}
		snapshot = next
	}
	if snapshot.State == api.StateFailed {
		return snapshot, api.Errorf(api.CodeInternal, "snapshot %q: %s", snapshot.Name, snapshot.Problem)
	}
	return snapshot, nil
}

func reportAndSleep(ctx context.Context, pause time.Duration, progress *api.Progress, report func(api.Progress)) error {
	if progress != nil && report != nil {
		report(*progress)
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(pause):
		return nil
	}
}

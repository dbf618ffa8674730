package snapshot

import (
	"context"
	"errors"
	"time"
)

// MaxHold is how long [FixTogether] pauses the writes to one volume while it waits for those of another to end.
const MaxHold = 10 * time.Second

// ErrBusy means that the volumes could not all be paused within [MaxHold].
var ErrBusy = errors.New("a volume's writes did not end in time, so the others could not be held any longer; " +
	"check that its pool responds, and try again")

// Pending is a snapshot of a volume in use that has been prepared, but whose point in time is still open.
type Pending interface {
	// HoldWrites waits for the volume's writes in progress to end, and makes new ones wait until release is called.
	HoldWrites() (release func())
	// Fix sets the snapshot's point in time to now. It is called once, while HoldWrites is blocking writes, and does no
	// I/O.
	Fix()
}

// FixTogether gives snapshots of different volumes the same point in time: if the snapshots contain a write, they also
// contain every write, to any of the volumes, that had returned before that write began. All callers must list volumes
// in the same order.
func FixTogether(ctx context.Context, snapshots ...Pending) error {
	for i, pending := range snapshots {
		if i == 1 { // From here on, a hung volume would stall a healthy one.
			var cancel func()
			ctx, cancel = context.WithTimeoutCause(ctx, MaxHold, ErrBusy)
			defer cancel()
		}
		release, err := hold(ctx, pending)
		if err != nil {
			return err
		}
		defer release()
	}
	for _, pending := range snapshots {
		pending.Fix()
	}
	return nil
}

// hold is HoldWrites, but gives up when ctx ends. If HoldWrites succeeds only after that, the writes are released at
// once.
func hold(ctx context.Context, pending Pending) (release func(), err error) {
	held := make(chan func())
	go func() {
		release := pending.HoldWrites()
		select {
		case held <- release:
		case <-ctx.Done():
			release()
		}
	}()
	select {
	case release := <-held:
		return release, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

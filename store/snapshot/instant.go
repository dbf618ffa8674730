package snapshot

import (
	"context"
	"errors"
	"time"
)

// MaxHold is how long [FixTogether] holds the writes of one volume while it waits for another.
const MaxHold = 10 * time.Second

// ErrBusy means that the volumes could not all be held within [MaxHold].
var ErrBusy = errors.New("a volume's writes did not end in time, so the others could not be held any longer; " +
	"check that its pool responds, and try again")

// Pending is a snapshot of a volume in use that has been prepared, but whose point in time is still open.
type Pending interface {
	// HoldWrites waits for the volume's writes in progress to end, and makes new ones wait until release is called.
	HoldWrites() (release func())
	// Fix makes the present the snapshot's point in time. It is called once, while writes are held, and does no I/O.
	Fix()
}

// FixTogether gives snapshots of different volumes the same point in time: if one of them holds a write, they all hold
// every write that had returned before that one began. All callers must list volumes in the same order.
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

// hold is HoldWrites, but gives up when ctx ends. A hold that begins after that is released at once.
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

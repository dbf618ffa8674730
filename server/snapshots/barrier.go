package snapshots

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
)

// errAllCopied is the outcome of a barrier whose copies have all succeeded.
var errAllCopied = errors.New("all the snapshots have been copied")

// barrier gives the copies of one instant a common outcome: they all succeed, or they all fail.
type barrier struct {
	remaining atomic.Int64
	outcome   context.Context // Its first cause is the outcome.
	decide    context.CancelCauseFunc
}

func newBarrier(copies int) *barrier {
	b := &barrier{}
	b.remaining.Store(int64(copies))
	b.outcome, b.decide = context.WithCancelCause(context.Background())
	return b
}

// run runs one of the copies, and waits for the others. The first failure cancels the rest, and title names it to them.
func (b *barrier) run(ctx context.Context, title string, copy func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(b.outcome, func() { cancel(context.Cause(b.outcome)) })()
	err := copy(ctx)
	if err == nil {
		if b.remaining.Add(-1) == 0 {
			b.decide(errAllCopied)
		}
		<-ctx.Done()
		err = context.Cause(ctx)
	}
	b.decide(fmt.Errorf("%s, of the same group, failed: %w", title, err))
	if errors.Is(context.Cause(b.outcome), errAllCopied) {
		return nil
	}
	return err
}

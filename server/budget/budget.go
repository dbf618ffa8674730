// Package budget bounds the memory that calls in flight may use together.
package budget

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	"stowage.dev/stowage/api"
)

// maxWait is how long a call queues for memory before it is refused. It leaves time to read the request's body.
const maxWait = 20 * time.Second

// Budget is an amount of memory that calls reserve parts of, first come first served. It is safe for concurrent use.
type Budget struct {
	sizeBytes int64
	free      *semaphore.Weighted
}

// New returns a budget of which nothing is reserved.
func New(sizeBytes int64) *Budget {
	return &Budget{sizeBytes: sizeBytes, free: semaphore.NewWeighted(sizeBytes)}
}

// Reserve waits until bytes are free, and returns the function that frees them again. A call that asks for more
// than the budget gets all of it. The error is an [*api.Error].
func (b *Budget) Reserve(ctx context.Context, bytes int64) (release func(), err error) {
	if release, ok := b.TryReserve(bytes); ok {
		return release, nil
	}
	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	bytes = min(bytes, b.sizeBytes)
	if b.free.Acquire(ctx, bytes) != nil {
		return nil, api.Errorf(api.CodeUnavailable, "the appliance is busy with other large calls; repeat this later")
	}
	return func() { b.free.Release(bytes) }, nil
}

// TryReserve is Reserve without the wait.
func (b *Budget) TryReserve(bytes int64) (release func(), ok bool) {
	bytes = min(bytes, b.sizeBytes)
	if !b.free.TryAcquire(bytes) {
		return nil, false
	}
	return func() { b.free.Release(bytes) }, true
}

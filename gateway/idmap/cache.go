package idmap

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"
)

const (
	// An answer is looked up again in the background once it is older than refreshAge, and is not used past maxAge.
	refreshAge = time.Minute
	maxAge     = 5 * time.Minute
	// retryDelay is how long a failed lookup is not repeated.
	retryDelay    = 10 * time.Second
	lookupTimeout = 10 * time.Second

	maxAnswers        = 16 << 10
	maxRunningLookups = 4
	maxPendingLookups = 256
)

type questionKind uint8

const (
	groupsOfUser questionKind = iota
	userByName
	groupByName
)

type question struct {
	kind questionKind
	uid  uint32
	name string
}

type answer struct {
	ids                 []uint32 // Sorted.
	known               bool
	refreshAt, expireAt time.Time
}

type cache struct {
	ctx     context.Context
	ask     func(context.Context, question) ([]uint32, error)
	log     *slog.Logger
	running chan struct{} // A semaphore.

	mu       sync.Mutex // Guards the rest. No lookup is done under it.
	answers  map[question]answer
	pending  map[question]chan struct{} // Each is closed when its lookup has ended.
	loggedAt time.Time
}

func newCache(ctx context.Context, ask func(context.Context, question) ([]uint32, error), log *slog.Logger) *cache {
	return &cache{
		ctx: ctx, ask: ask, log: log, running: make(chan struct{}, maxRunningLookups),
		answers: map[question]answer{}, pending: map[question]chan struct{}{},
	}
}

// get returns an answer, or else a channel that is closed when it is worth asking again. It does not block.
func (c *cache) get(q question) (found answer, pending <-chan struct{}) {
	now := time.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if found = c.answers[q]; now.Before(found.refreshAt) {
		return found, nil
	}
	if pending = c.startLocked(q); now.Before(found.expireAt) {
		return found, nil
	}
	return answer{}, pending
}

// startLocked starts a lookup unless it is in progress. If too many are, it returns the channel of one of those.
func (c *cache) startLocked(q question) <-chan struct{} {
	if done := c.pending[q]; done != nil {
		return done
	}
	if len(c.pending) >= maxPendingLookups {
		for _, done := range c.pending {
			return done
		}
	}
	done := make(chan struct{})
	c.pending[q] = done
	go func() {
		defer close(done)
		c.running <- struct{}{}
		ctx, cancel := context.WithTimeout(c.ctx, lookupTimeout)
		ids, err := c.ask(ctx, q)
		cancel()
		<-c.running
		c.store(q, ids, err)
	}()
	return done
}

// store records the result of a lookup. After a failure, the last answer stays until it expires. The user then counts
// as unknown, so that a broken directory service does not stop all of NFS.
func (c *cache) store(q question, ids []uint32, err error) {
	now := time.Now()
	next := answer{refreshAt: now.Add(refreshAge), expireAt: now.Add(maxAge)}
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.pending, q)
	switch old := c.answers[q]; {
	case err == nil:
		next.ids, next.known = ids, true
	case !errors.Is(err, ErrUnknown):
		if next.refreshAt = now.Add(retryDelay); next.refreshAt.Before(old.expireAt) && old.known {
			next.ids, next.known, next.expireAt = old.ids, true, old.expireAt
		}
		if now.Sub(c.loggedAt) >= refreshAge && c.ctx.Err() == nil {
			c.loggedAt = now
			go c.log.Warn("cannot look up a user or a group for NFS", "cause", err) // The log may block.
		}
	}
	for evicted := range c.answers {
		if len(c.answers) < maxAnswers {
			break
		}
		delete(c.answers, evicted)
	}
	c.answers[q] = next
}

// await returns the IDs that answer a question, [ErrUnknown], or the error of ctx.
func (c *cache) await(ctx context.Context, q question) ([]uint32, error) {
	for {
		found, pending := c.get(q)
		switch {
		case found.known:
			return found.ids, nil
		case pending == nil:
			return nil, ErrUnknown
		}
		select {
		case <-pending:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

package syncgroup

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

// gatedFlush is a sync that ends when the test gives it a result.
type gatedFlush struct {
	group   Group
	runs    atomic.Int32
	results chan error
	done    chan error
}

func newGatedFlush() *gatedFlush {
	return &gatedFlush{results: make(chan error), done: make(chan error, 100)}
}

func (f *gatedFlush) call(callers int) {
	for range callers {
		go func() {
			f.done <- f.group.Do(func() error {
				f.runs.Add(1)
				return <-f.results
			})
		}()
	}
	synctest.Wait()
}

func (f *gatedFlush) end(err error) {
	f.results <- err
	synctest.Wait()
}

func TestLateCallersShareTheNextSync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newGatedFlush()
		f.call(1)
		f.call(10)
		f.end(nil)
		if len(f.done) != 1 {
			t.Fatalf("%d callers returned after a sync that only one had preceded", len(f.done))
		}
		f.end(nil)
		if len(f.done) != 11 || f.runs.Load() != 2 {
			t.Fatalf("%d callers returned after %d syncs, want 11 after 2", len(f.done), f.runs.Load())
		}
	})
}

func TestAFailureReachesEveryWaiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lost := errors.New("lost")
		f := newGatedFlush()
		f.call(1)
		f.call(3)
		f.end(lost)
		for range 4 {
			if err := <-f.done; !errors.Is(err, lost) {
				t.Fatalf("a waiter got %v", err)
			}
		}
		f.call(1)
		f.end(nil)
		if err := <-f.done; err != nil {
			t.Fatalf("a later caller got %v", err)
		}
	})
}

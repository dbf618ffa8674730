package iscsi

import (
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/test/await"
	"stowage.dev/stowage/test/initiator"
)

func wantWCE(t *testing.T, s *initiator.Session, want bool) {
	t.Helper()
	got, err := s.WriteCacheEnabled()
	if must(t, err); got != want {
		t.Fatalf("WCE is %t, want %t", got, want)
	}
}

// loginOnOnePath uses the same ISID each time, as an initiator does when it reconnects.
func (g *target) loginOnOnePath() *initiator.Session {
	config := g.config()
	config.ISID = 1
	return logIn(g.t, config)
}

func TestWritethroughWritesWaitForAFlushAndShareIt(t *testing.T) {
	t.Parallel()
	g, gate := newGatedTarget(t, "flush")
	s := g.loginOnOnePath()
	wantWCE(t, s, false)
	const writes = 20
	for i := range uint64(writes) {
		must(t, s.Send(withImmediateData(s, initiator.Write(8*i, pattern(1, 8*block)))))
	}
	gate.await(t, 1)
	await.Until(t, "every write waits for a flush", func() bool { return g.tasksAwaitingFlush() == writes })
	requireNoResponse(t, s)
	gate.open()
	for range writes {
		next(t, s, initiator.OpResponse)
	}
	if flushes := gate.waiting.Load(); flushes > 2 {
		t.Errorf("%d writes took %d flushes, want one for the first and one for the rest", writes, flushes)
	}
}

func (g *target) tasksAwaitingFlush() (count int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for c := range g.connections {
		c.mu.Lock()
		count += len(c.flusher.waiting) + len(c.flusher.flushing)
		c.mu.Unlock()
	}
	return count
}

func TestWCEIsSetOnlyAfterALogoutAndClearedAtOnce(t *testing.T) {
	t.Parallel()
	g := newTarget(t)
	cache, s := g.cache(), g.loginOnOnePath()
	must(t, cache.SetWriteback(true))
	wantWCE(t, s, false)
	s.Close()
	s = g.loginOnOnePath() // A reconnect is not a logout.
	wantWCE(t, s, false)
	must(t, s.Logout())
	s = g.loginOnOnePath()
	wantWCE(t, s, true)

	must(t, cache.SetWriteback(false))
	wantStatus(t, s, testUnitReady, initiator.Check(0x06, 0x2a, 0x01)) // MODE PARAMETERS CHANGED
	wantWCE(t, s, false)
}

func TestAFailedSyncFailsIOUntilTheInitiatorHasLoggedOut(t *testing.T) {
	t.Parallel()
	for name, path := range paths {
		t.Run(name, func(t *testing.T) {
			g := newTarget(t, path)
			var fail atomic.Bool
			g.volume.SetFdatasync(func(int) error {
				if fail.Swap(false) {
					return unix.EIO
				}
				return nil
			})
			s, write := g.loginOnOnePath(), initiator.Write(0, pattern(1, 8*block))
			run(t, s, write)
			fail.Store(true)
			wantStatus(t, s, write, initiator.LogicalUnitFailure)
			s.Close()
			await.Until(t, "the disk is closed", func() bool { return g.volume.Users() == 0 })

			s = g.loginOnOnePath()
			for _, command := range []initiator.Command{
				initiator.SynchronizeCache(), write, initiator.Read(0, 8), initiator.Unmap(0, 8),
				{CDB: []byte{0x1b, 5: 0}}, // STOP UNIT
			} {
				wantStatus(t, s, command, initiator.LogicalUnitFailure)
			}
			wantStatus(t, s, testUnitReady, statusGood)
			must(t, s.Logout())
			run(t, g.loginOnOnePath(), write)
		})
	}
}

// Another initiator's sync, or the idle flush, can take the error that this write's own sync would have returned.
func TestAWriteThatWaitsForItsFlushFailsIfItsInitiatorIsFaultedMeanwhile(t *testing.T) {
	t.Parallel()
	g, gate := newGatedTarget(t, "flush")
	s := g.loginOnOnePath()
	must(t, s.Send(withImmediateData(s, initiator.Write(0, pattern(1, 8*block)))))
	gate.await(t, 1)
	must(t, g.cache().FaultAll("the test says so"))
	gate.open()
	if status := initiator.ReplyOf(next(t, s, initiator.OpResponse)).Status; status != initiator.LogicalUnitFailure {
		t.Fatalf("the write ended with %v", status)
	}
}

package writecache

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"stowage.dev/stowage/store/disk"

	"stowage.dev/stowage/store"
)

func TestWritethroughCachesNothingAndAPowerCutFaultsNobody(t *testing.T) {
	h := newHost(t, false)
	s := h.login(alice, "1", healthy)
	if h.cachesEitherOfTwoWrites(s) || s.Enabled() || h.storedMark() != nil {
		t.Error("a writethrough disk cached a write, or reports a cache")
	}
	h.powerCut()
	h.login(alice, "1", healthy)
}

func TestNoWriteIsCachedUnlessTheStoredMarkNamesEveryInitiator(t *testing.T) {
	h := newHost(t, true)
	a := h.login(alice, "1", healthy)
	h.savesFail.Store(true)
	if h.cachesEitherOfTwoWrites(a) || len(h.reports) != 1 {
		t.Fatalf("a write was cached with no stored mark, or the reports are %v", h.reports)
	}
	h.savesFail.Store(false)
	h.dirty(a)

	h.savesFail.Store(true)
	b := h.login(bob, "1", healthy)
	if h.cachesEitherOfTwoWrites(b) {
		t.Fatal("a write was cached for an initiator that the stored mark lacks")
	}
	h.savesFail.Store(false)
	h.dirty(b)
	if got := fmt.Sprint(h.storedMark().Initiators); got != fmt.Sprint([]string{alice, bob}) {
		t.Errorf("the mark names %s", got)
	}
}

func TestALostCacheFaultsTheInitiatorsThatUsedIt(t *testing.T) {
	for name, lose := range map[string]func(*host){
		"remount": (*host).remount,
		"another boot": func(h *host) {
			h.stored = bytes.ReplaceAll(h.stored, []byte(store.BootID()), []byte("other"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t, true)
			h.login(carol, "1", healthy).Disconnect() // She never saw what was cached.
			writer := h.login(strings.ToUpper(alice), "1", healthy)
			h.dirty(writer)
			writer.Disconnect()
			h.login(bob, "1", healthy) // He may have read it.
			h.kill()
			lose(h)
			h.start()
			h.wantFaults(alice, bob)
			if len(h.reports) != 1 || !errors.Is(h.reports[0], ErrWritesLost) {
				t.Errorf("the reports are %v", h.reports)
			}
			h.login(alice, "1", faulted)
			h.dirty(h.login(carol, "1", healthy))
		})
	}
}

func TestAKillOrACleanStopIsOnlyAPause(t *testing.T) {
	h := newHost(t, true)
	h.dirty(h.login(alice, "1", healthy))
	h.kill()
	h.start()
	s := h.login(alice, "1", healthy)
	h.dirty(s)

	s.Disconnect()
	must(t, h.Close())
	h.remount()
	h.start()
	h.login(alice, "1", healthy)
}

func TestAPowerCutAfterAKillStillFaults(t *testing.T) {
	h := newHost(t, true)
	h.dirty(h.login(alice, "1", healthy))
	h.kill()
	h.start()
	h.powerCut()
	h.wantFaults(alice)
}

func TestADiskThatIsStoppedWhileDirtyFaults(t *testing.T) {
	h := newHost(t, true)
	s := h.login(alice, "1", healthy)
	h.dirty(s)
	h.disk.Stop(errors.New("the pool's lock was lost"))
	h.savesFail.Store(true)
	s.Disconnect()
	_ = h.Close()
	h.savesFail.Store(false)
	h.open()
	h.login(alice, "1", faulted)
}

func TestTheMarkIsRemovedOnceTheDiskIsIdleAndFlushed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHost(t, true)
		s := h.login(alice, "1", healthy)
		h.dirty(s)
		syncs := h.syncs.Load()
		for range 10 {
			if time.Sleep(time.Hour - time.Minute); !h.write(s) {
				t.Fatal("a busy disk stopped caching")
			}
		}
		time.Sleep(2 * time.Hour)
		if h.storedMark() != nil || h.syncs.Load() != syncs+1 {
			t.Fatalf("the mark is %v after %d syncs", h.storedMark(), h.syncs.Load()-syncs)
		}
		h.powerCut()
		h.login(alice, "1", healthy)
	})
}

// At any moment, an acknowledged write is covered either by a sync that began after it, or by the stored mark.
func TestTheIdleFlushNeverUncoversAWrite(t *testing.T) {
	h := newHost(t, true)
	must(t, h.Close())
	var written, synced atomic.Int64
	options := h.options
	options.idleInterval = 50 * time.Microsecond
	var err error
	h.Cache, err = Open(disk.Options{Path: h.image, Fdatasync: func(int) error {
		covered := written.Load()
		time.Sleep(50 * time.Microsecond)
		synced.Store(covered)
		return nil
	}}, options)
	must(t, err)
	var writers sync.WaitGroup
	for _, name := range []string{alice, bob} {
		s := h.login(name, "1", healthy)
		writers.Go(func() {
			for i := range 300 {
				this := written.Add(1)
				h.write(s)
				time.Sleep(time.Duration(i%8) * 50 * time.Microsecond)
				if h.storedMark() == nil && synced.Load() < this {
					t.Errorf("write %d is neither synced nor marked", this)
				}
			}
		})
	}
	writers.Wait()
}

func TestAFailedSyncOutlastsReconnectsAndRestarts(t *testing.T) {
	for _, writeback := range []bool{false, true} {
		for _, poolStoresIt := range []bool{true, false} {
			h := newHost(t, writeback)
			s := h.login(alice, "1", healthy)
			h.savesFail.Store(!poolStoresIt)
			h.failSync()
			if !s.Faulted() || s.Admit() {
				t.Fatal("the session goes on after a failed sync")
			}
			s.Disconnect()
			_ = h.Close()
			h.open()
			h.login(alice, "1", faulted)

			h.savesFail.Store(false)
			h.powerCut()
			if spooled, _ := os.ReadDir(h.spoolDir); len(spooled) > 0 {
				t.Errorf("the spool still holds %v", spooled)
			}
			h.login(alice, "1", faulted).Logout()
			h.powerCut()
			h.login(alice, "1", healthy)
		}
	}
}

func TestAFaultThatNoDiskCanStoreOutlastsAReconnect(t *testing.T) {
	h := newHost(t, false)
	must(t, os.WriteFile(h.spoolDir, nil, 0o600)) // The directory can't be created.
	s := h.login(alice, "1", healthy)
	h.savesFail.Store(true)
	h.failSync()
	s.Disconnect()
	_ = h.Close()
	h.open()
	h.login(alice, "1", faulted)
}

func TestOnlyALogoutOnAllPathsEndsAFault(t *testing.T) {
	h := newHost(t, true)
	h.login(alice, "2", healthy).Disconnect()
	h.dirty(h.login(alice, "1", healthy))
	h.login(bob, "1", healthy)
	h.powerCut()
	h.login(alice, "1", faulted).Logout() // Path 2 has not reconnected yet.
	third := h.login(alice, "3", faulted)
	h.login(alice, "2", faulted).Logout()
	h.wantFaults(alice, bob)
	third.Logout()
	h.wantFaults(bob)
	h.login(alice, "1", healthy)
}

func TestForgetEndsTheFaultOfOneDisconnectedInitiator(t *testing.T) {
	h := newHost(t, false)
	a, b := h.login(alice, "1", healthy), h.login(bob, "1", healthy)
	h.failSync()
	must(t, h.Forget(alice))
	h.wantFaults(alice, bob)
	a.Disconnect()
	b.Disconnect()
	must(t, h.Forget(strings.ToUpper(alice)))
	h.powerCut()
	h.wantFaults(bob)
}

func TestClearFaultsHoldsAtOnceAndAfterARestart(t *testing.T) {
	h := newHost(t, false)
	s := h.login(alice, "1", healthy)
	h.failSync()
	must(t, h.FaultAll("it was promoted"))
	must(t, h.ClearFaults())
	if h.write(s); s.Faulted() {
		t.Error("the session is still faulted")
	}
	h.powerCut()
	h.wantFaults()
}

func TestFaultAllReachesInitiatorsThatWereNeverSeen(t *testing.T) {
	h := newHost(t, false)
	s := h.login(alice, "1", healthy)
	must(t, h.FaultAll("it was promoted"))
	if !s.Faulted() {
		t.Error("a connected session was not faulted")
	}
	h.powerCut()
	h.login(bob, "1", faulted).Logout()
	h.login(bob, "1", healthy)
	must(t, h.Forget(carol))
	h.login(carol, "1", healthy)
	h.login(alice, "1", faulted)
}

func TestWritebackStartsOnceEveryInitiatorHasLoggedOut(t *testing.T) {
	h := newHost(t, false)
	a := h.login(alice, "1", healthy)
	h.login(bob, "1", healthy).Disconnect()
	must(t, h.SetWriteback(true))
	a.Logout()
	h.options.Writeback = true
	h.powerCut()
	b := h.login(bob, "1", healthy)
	if b.Enabled() || h.cachesEitherOfTwoWrites(b) {
		t.Fatal("writeback started under an initiator that was told that there is no cache")
	}
	b.Logout()
	h.dirty(h.login(bob, "1", healthy))
}

func TestWritethroughFlushesAndHoldsAtOnce(t *testing.T) {
	h := newHost(t, true)
	s := h.login(alice, "1", healthy)
	h.dirty(s)
	syncs := h.syncs.Load()
	must(t, h.SetWriteback(false))
	if h.syncs.Load() == syncs || h.storedMark() != nil || s.Enabled() || h.cachesEitherOfTwoWrites(s) {
		t.Fatal("the disk was not flushed, or still caches")
	}
	must(t, h.SetWriteback(true))
	if s.Enabled() {
		t.Error("writeback started again under the same session")
	}
}

func TestADamagedRecordFaultsEveryoneAndANewerOneIsRefused(t *testing.T) {
	h := newHost(t, false)
	h.kill()
	h.stored = []byte(`{"version": 2, "sessions": 7}`)
	if _, err := Open(disk.Options{Path: h.image}, h.options); !errors.Is(err, ErrNewer) {
		t.Errorf("a newer record gave %v", err)
	}
	h.stored = []byte(`{"vers`)
	h.start()
	if h.login(alice, "1", faulted); len(h.reports) != 1 {
		t.Errorf("the reports are %v", h.reports)
	}
}

func TestAbandonedSessionsAreBoundedAndLeaveTheirFaults(t *testing.T) {
	h := newHost(t, false)
	s := h.login(alice, "1", healthy)
	h.failSync()
	s.Disconnect()
	for i := range maxDisconnected + 10 {
		h.login(bob, fmt.Sprint(i), healthy).Disconnect()
	}
	if len(h.record.Sessions) > maxDisconnected+1 {
		t.Errorf("%d sessions are on record", len(h.record.Sessions))
	}
	h.login(alice, "1", faulted)
}

func TestAdmitAllocatesNothing(t *testing.T) {
	h := newHost(t, true)
	s := h.login(alice, "1", healthy)
	h.dirty(s)
	if allocations := testing.AllocsPerRun(20, func() { h.write(s) }); allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

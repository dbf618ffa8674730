package standby

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store/filelock"
)

// These tests use real files and locks, and the fake clock of synctest.

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// testHost is a Host with a stand-in for its address, its fence and its event log.
type testHost struct {
	*Host
	t        *testing.T
	acquired chan error

	mu         sync.Mutex // Guards the rest.
	renewedAt  time.Time  // Zero while it has no address.
	announced  int
	addressErr error
	fenceErr   error
	fenced     []string
	said       string
	events     []string
}

func (h *testHost) locked(do func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	do()
}

func (h *testHost) String() string  { return "192.0.2.50/24" }
func (h *testHost) Announce() error { h.locked(func() { h.announced++ }); return nil }
func (h *testHost) Drop() error     { h.locked(func() { h.renewedAt = time.Time{} }); return nil }
func (h *testHost) Renew() (err error) {
	h.locked(func() { h.renewedAt, err = time.Now(), h.addressErr })
	return err
}

func (h *testHost) holdsAddress() (holds bool) {
	h.locked(func() { holds = time.Since(h.renewedAt) < addressLifetimeSeconds*time.Second })
	return holds
}

// start joins, and then waits for the lock in the background.
func start(t *testing.T, dir, name string, edits ...func(*testHost, *Config)) *testHost {
	t.Helper()
	h := &testHost{t: t, acquired: make(chan error, 1)}
	config := Config{
		Name: name, LockPath: filepath.Join(dir, "lock"), Address: h, Log: slog.New(slog.DiscardHandler),
		OnStatus: func(status string) { h.locked(func() { h.said = status }) },
		Fence: func(_ context.Context, host string) (err error) {
			h.locked(func() { h.fenced, err = append(h.fenced, host), h.fenceErr })
			return err
		},
	}
	for _, edit := range edits {
		edit(h, &config)
	}
	var err error
	h.Host, err = Join(config)
	must(t, err)
	t.Cleanup(h.crash)
	go func() {
		_, err := h.Acquire(h.ctx)
		if err == nil {
			err = h.Activate()
			h.RecordEventsTo(func(e api.Event) { h.locked(func() { h.events = append(h.events, e.Kind) }) })
		}
		h.acquired <- err
	}()
	synctest.Wait()
	return h
}

// crash ends the host as kill -9 does.
func (h *testHost) crash() {
	h.cancel()
	synctest.Wait()
	_, _ = h.lock.Close(), h.member.Close()
}

func pass(duration time.Duration) {
	time.Sleep(duration)
	synctest.Wait()
}

func (h *testHost) requireActive(wantFenced ...string) {
	h.t.Helper()
	holds := h.holdsAddress()
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.acquired) == 0 || !holds || h.announced == 0 {
		h.t.Fatalf("host %s is not active: %s", h.config.Name, h.said)
	}
	if !slices.Equal(slices.Compact(h.fenced), wantFenced) {
		h.t.Fatalf("host %s has fenced %v, want %v", h.config.Name, h.fenced, wantFenced)
	}
}

func (h *testHost) requireWaiting(words string) {
	h.t.Helper()
	holds := h.holdsAddress()
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.acquired) > 0 || holds || !strings.Contains(h.said, words) {
		h.t.Fatalf("host %s says %q; want it waiting, with %q", h.config.Name, h.said, words)
	}
}

// withPair runs a test in which host a is active, and host b stands by.
func withPair(t *testing.T, test func(t *testing.T, dir string, a, b *testHost)) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		a, b := start(t, dir, "a"), start(t, dir, "b")
		pass(10 * time.Second)
		a.requireActive()
		b.requireWaiting(`host "a" is active`)
		test(t, dir, a, b)
	})
}

func TestACleanStopHandsOverAtOnceWithoutAFence(t *testing.T) {
	withPair(t, func(t *testing.T, dir string, a, b *testHost) {
		must(t, a.Leave(true))
		pass(DefaultTiming.Poll)
		b.requireActive()
		if a.holdsAddress() || !slices.Equal(b.events, []string{"standby.takeover"}) || RequireUnused(dir) == nil {
			t.Errorf("the first host has the address: %v; the events are %v", a.holdsAddress(), b.events)
		}
		must(t, b.Leave(true))
		must(t, RequireUnused(dir))
	})
}

func TestEveryUncleanEndIsFenced(t *testing.T) {
	unlock := func(a *testHost) error {
		return unix.FcntlFlock(a.lock.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK})
	}
	for name, c := range map[string]struct {
		end      func(a *testHost) error
		wantLost bool
	}{
		"crash":         {end: func(a *testHost) error { a.crash(); return nil }},
		"failed stop":   {end: func(a *testHost) error { return a.Leave(false) }},
		"revoked lock":  {end: unlock, wantLost: true},
		"replaced file": {end: func(a *testHost) error { return os.Remove(a.config.LockPath) }, wantLost: true},
		"lock revoked during a clean stop": {end: func(a *testHost) error {
			if err := errors.Join(unlock(a), a.Leave(true)); !errors.Is(err, filelock.ErrLost) {
				return errors.New("the stop did not notice")
			}
			return nil
		}},
	} {
		t.Run(name, func(t *testing.T) {
			withPair(t, func(t *testing.T, dir string, a, b *testHost) {
				must(t, c.end(a))
				pass(DefaultTiming.Beat)
				b.requireActive("a")
				if c.wantLost && (len(a.Lost()) == 0 || a.holdsAddress()) {
					t.Error("the first host has not given up")
				}
				if got := b.Status(); got.FencedHost != "a" || ActiveHost(dir) != "b" {
					t.Errorf("the status is %+v, and the record names %q", got, ActiveHost(dir))
				}
			})
		})
	}
}

func TestAFailedFenceKeepsTheStandbyOutUntilItSucceeds(t *testing.T) {
	withPair(t, func(t *testing.T, dir string, a, b *testHost) {
		b.locked(func() { b.fenceErr = errors.New("the BMC does not answer") })
		a.crash()
		pass(20 * time.Second)
		b.requireWaiting("the BMC does not answer")
		if !strings.Contains(Problem(dir), "the BMC does not answer") {
			t.Errorf("local commands are told %q", Problem(dir))
		}
		b.locked(func() { b.fenceErr = nil })
		pass(DefaultTiming.Retry + DefaultTiming.Beat)
		b.requireActive("a")
		if Problem(dir) != "" {
			t.Errorf("local commands are still told %q", Problem(dir))
		}
	})
}

func TestAfterAFailedFenceTheCrashedHostResumesAndReportsIt(t *testing.T) {
	withPair(t, func(t *testing.T, dir string, a, b *testHost) {
		b.locked(func() { b.fenceErr = errors.New("wrong password") })
		a.crash()
		pass(time.Second)
		a = start(t, dir, "a")
		pass(10 * time.Second)
		a.requireActive()
		b.requireWaiting(`host "a" is active`)
		if problem := a.Status().StandbyProblem(); !strings.Contains(problem, "wrong password") {
			t.Errorf("the active host reports %q", problem)
		}
	})
}

func TestOnlyDeletingTheRecordOverridesTheFence(t *testing.T) {
	for text, words := range map[string]string{
		"noise": "is damaged", "{}": "is damaged", `{"version": 2, "content": []}`: "newer version",
	} {
		withPair(t, func(t *testing.T, dir string, a, b *testHost) {
			must(t, os.WriteFile(b.dir.ownerPath(), []byte(text), 0o600))
			a.crash()
			pass(10 * time.Second)
			b.requireWaiting(words)
			must(t, os.Remove(b.dir.ownerPath()))
			pass(DefaultTiming.Retry)
			b.requireActive()
		})
	}
}

func TestALockThatIsLostWhileFencingIsNotUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		start(t, dir, "a").crash()
		b := start(t, dir, "b", func(_ *testHost, config *Config) {
			config.Fence = func(context.Context, string) error { return os.Remove(config.LockPath) }
		})
		pass(10 * time.Second)
		b.requireWaiting("not taking over")
	})
}

func TestLocksThatHostsDoNotShareAreFoundBeforeAnyFence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		a := start(t, dir, "a")
		b := start(t, dir, "b", func(_ *testHost, config *Config) { config.LockPath += "-of-b" })
		pass(10 * time.Second)
		if err := <-b.acquired; !errors.Is(err, ErrLocalLocks) || len(b.fenced) > 0 {
			t.Fatalf("the second host got %v, and has fenced %v", err, b.fenced)
		}
		a.crash()
		c := start(t, dir, "c")
		pass(DefaultTiming.Listen)
		c.requireActive("a")
	})
}

func TestAServerWithoutStandbyIsNeverTakenOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		plain, err := filelock.Open(filepath.Join(dir, "lock"))
		must(t, err)
		b := start(t, dir, "b")
		pass(time.Second)
		must(t, plain.Close())
		pass(time.Second)
		b.requireWaiting("without --standby")

		a := start(t, dir, "a")
		pass(10 * time.Second)
		a.requireActive()
		a.crash()
		pass(time.Second)
		b.requireActive("a")
	})
}

func TestTwoHostsCannotShareAName(t *testing.T) {
	withPair(t, func(t *testing.T, _ string, a, _ *testHost) {
		if _, err := Join(a.config); err == nil || !strings.Contains(err.Error(), "its own name") {
			t.Errorf("got %v", err)
		}
	})
}

func TestTheActiveHostReportsItsStandbyAndItsAddress(t *testing.T) {
	withPair(t, func(t *testing.T, _ string, a, b *testHost) {
		if got := a.Status(); !slices.Equal(got.ReadyHosts(), []string{"b"}) || got.StandbyProblem() != "" {
			t.Fatalf("with a standby, the status is %+v", got)
		}
		b.crash()
		pass(DefaultTiming.AbsentFrom + 2*DefaultTiming.Beat)
		a.locked(func() { a.addressErr = unix.ENODEV })
		pass(3 * DefaultTiming.Beat)
		if got := a.Status(); got.StandbyProblem() == "" || !strings.Contains(got.AddressProblem, "no such device") {
			t.Errorf("without a standby or an interface, the status is %+v", got)
		}
		before := a.announced
		a.locked(func() { a.addressErr = nil })
		pass(DefaultTiming.Beat)
		if a.Status().AddressProblem != "" || a.announced == before {
			t.Error("the address was not announced when its interface came back")
		}
		if want := []string{"standby.ready", "standby.lost", "standby.address"}; !slices.Equal(a.events, want) {
			t.Errorf("the events are %v, want %v", a.events, want)
		}
	})
}

func TestTheFenceCommandGetsTheHostAsDataAndShowsNoSecret(t *testing.T) {
	const host = "a; exit 0 #"
	var log strings.Builder
	run := func(script string, timeout time.Duration) error {
		return FenceCommand(script, timeout, slog.New(slog.NewTextHandler(&log, nil)))(t.Context(), host)
	}
	must(t, run(`test "$STOWAGE_FENCE_HOST" = '`+host+`' && ! grep -q hunter2 /proc/$$/cmdline`, time.Minute))
	err := run("PASSWORD=hunter2; yes | head -c 100000; echo no route >&2; exit 3", time.Minute)
	if err == nil || !strings.Contains(err.Error(), "exit status 3") || !strings.Contains(log.String(), "no route") ||
		strings.Contains(err.Error()+log.String(), "hunter2") || log.Len() > 3*loggedOutputBytes {
		t.Errorf("got %v, and logged %.200s", err, log.String())
	}
	if err := run("sleep 600 & wait", 50*time.Millisecond); err == nil || !strings.Contains(err.Error(), "not end") {
		t.Errorf("a command that hangs gave %v", err)
	}
}

func FuzzLoadOwner(f *testing.F) {
	f.Add([]byte(`{"version":1,"content":{"host":"a","running":true}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		dir := stateDir(t.TempDir())
		must(t, os.WriteFile(dir.ownerPath(), text, 0o600))
		first, err := dir.loadOwner()
		if err != nil || len(first.Host) > sectorBytes {
			return
		}
		must(t, overwrite(dir.ownerPath(), first, false))
		if second, err := dir.loadOwner(); err != nil || second != first {
			t.Errorf("%+v came back as %+v, %v", first, second, err)
		}
	})
}

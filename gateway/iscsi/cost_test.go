package iscsi

import (
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/gateway/wire"
	"stowage.dev/stowage/test/await"
	"stowage.dev/stowage/test/initiator"
	"stowage.dev/stowage/test/need"
)

// The tests in this file count for the whole process, so they don't run in parallel.

func descriptors(t *testing.T) int {
	entries, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	return len(entries)
}

func TestNothingLeaksAfter10000Connections(t *testing.T) {
	g := newTarget(t)
	g.login().Close()
	await.Until(t, "the volume is closed", func() bool { return g.volume.Users() == 0 && g.connectionCount() == 0 })
	goroutines, files, loans := runtime.NumGoroutine(), descriptors(t), wire.Loans()

	_, err := g.volume.Acquire() // So that no logout flushes.
	must(t, err)
	write := initiator.Write(1, make([]byte, block))
	endings := []func(s *initiator.Session) error{
		(*initiator.Session).Logout,
		func(s *initiator.Session) error { return s.Send(withImmediateData(s, write)) },
		func(s *initiator.Session) error { return s.Send(s.CommandPDU(write)) },
		func(s *initiator.Session) error { return s.Send(s.CommandPDU(initiator.Read(0, 128))) },
		func(s *initiator.Session) error { _, err := s.Write([]byte{initiator.OpCommand}); return err },
	}
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			for i := range 2500 {
				if err := connectOnce(g, i%2 == 0, endings[i%len(endings)]); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	all.Wait()
	g.volume.Release()

	await.Until(t, "no goroutine, descriptor or buffer is left", func() bool {
		return g.connectionCount() == 0 && g.volume.Users() == 0 &&
			runtime.NumGoroutine() <= goroutines && descriptors(t) <= files && wire.Loans() == loans
	})
	g.mu.Lock()
	defer g.mu.Unlock()
	if left := len(g.sessions) + len(g.units) + g.pendingLogins.Len(); left != 0 {
		t.Errorf("the server's tables still have %d entries", left)
	}
}

// connectOnce ends a connection in the given way, or in the middle of its login.
func connectOnce(g *target, whole bool, ending func(*initiator.Session) error) error {
	if whole {
		s, err := initiator.Login(g.config())
		if err != nil {
			return err
		}
		defer s.Close()
		return ending(s)
	}
	conn, err := initiator.Dial(g.address)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.Send(loginRequest(0, g.hello())); err != nil {
		return err
	}
	_, err = conn.Receive()
	return err
}

func memoryInUse() int64 {
	runtime.GC()
	runtime.GC() // The second empties the pools.
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc + stats.StackInuse)
}

func Test1000SessionsThatWaitHoldLittleMemory(t *testing.T) {
	const sessions, limitBytes = 1000, 48 << 20 // For the whole process, with the test's own side.
	var files unix.Rlimit
	must(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &files))
	need.That(t, files.Cur > 3*sessions, "a limit above 3,000 open files")
	g := newTarget(t)
	write := initiator.Command{CDB: initiator.CDB16(0x8a, 0, 0, 16<<20/block), Out: make([]byte, 8*block)}
	loans := wire.Loans()
	for range sessions {
		s := g.login()
		_, err := s.Exchange(withImmediateData(s, write).With(initiator.ExpectedLength, 16<<20), initiator.OpR2T)
		must(t, err)
	}
	await.Until(t, "they hold no buffer", func() bool { return wire.Loans() == loans })
	used := memoryInUse()
	t.Logf("with a write of 16 MiB open in each session, the process holds %d KiB", used>>10)
	if used > limitBytes {
		t.Errorf("that is more than %d KiB", limitBytes>>10)
	}
}

// replayer sends one command again and again, and allocates nothing itself.
type replayer struct {
	s              *initiator.Session
	request, reply []byte
}

func newReplayer(t testing.TB, g *target, command initiator.Command) *replayer {
	s := g.login()
	run(t, s, initiator.Write(0, pattern(1, 1<<20)))
	pdus := max(1, command.InBytes/maxSegmentBytes)
	return &replayer{s, s.Encode(withImmediateData(s, command)), make([]byte, pdus*headerBytes+command.InBytes)}
}

func (r *replayer) once(t testing.TB) {
	_, err := r.s.Write(r.request)
	for got, n := 0, 0; got < len(r.reply) && err == nil; got += n {
		n, err = r.s.Read(r.reply[got:])
	}
	if err != nil || r.reply[3] != 0 {
		t.Fatalf("got % x, %v", r.reply[:headerBytes], err)
	}
	be.PutUint32(r.request[initiator.CmdSN:], be.Uint32(r.request[initiator.CmdSN:])+1)
}

var steadyCommands = map[string]initiator.Command{
	"read 4 KiB":     initiator.Read(0, 8),
	"read 1 MiB":     initiator.Read(0, 2048),
	"write 4 KiB":    initiator.Write(0, make([]byte, 8*block)),
	"write 256 KiB":  initiator.Write(0, make([]byte, maxSegmentBytes)),
	"write with FUA": initiator.WriteFUA(0, make([]byte, 8*block)),
}

func TestSteadyReadsAndWritesAllocateNothing(t *testing.T) {
	// The race detector makes pools drop a quarter of what they are given.
	info, _ := debug.ReadBuildInfo()
	allowed := 0.0
	if slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		allowed = 6
	}
	for pathName, path := range paths {
		g := newTarget(t, path)
		for name, command := range steadyCommands {
			r := newReplayer(t, g, command)
			if got := testing.AllocsPerRun(50, func() { r.once(t) }); got > allowed {
				t.Errorf("%s by the %s: %v allocations", name, pathName, got)
			}
			r.s.Close()
			await.Until(t, "the session has ended", func() bool { return g.connectionCount() == 0 })
		}
	}
}

func BenchmarkCommand(b *testing.B) {
	for name, command := range steadyCommands {
		b.Run(name, func(b *testing.B) {
			r := newReplayer(b, newTarget(b), command)
			b.SetBytes(int64(command.InBytes + len(command.Out)))
			b.ReportAllocs()
			for b.Loop() {
				r.once(b)
			}
		})
	}
}

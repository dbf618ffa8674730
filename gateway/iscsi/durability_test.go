package iscsi

import (
	"bytes"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/gateway/scsi"
	"stowage.dev/stowage/store/disk"
	"stowage.dev/stowage/test/initiator"
)

// volatileDisk keeps what a power cut would leave, which is the image as it was at the last successful flush. Of its
// writes and flushes, the one numbered failAt fails.
type volatileDisk struct {
	scsi.Device
	failAt int32
	steps  atomic.Int32

	mu     sync.Mutex
	stable []byte
}

const volatileBytes = 1 << 20

func (d *volatileDisk) fails() bool { return d.steps.Add(1)-1 == d.failAt }

func (d *volatileDisk) WriteAt(p []byte, offset int64) (int, error) {
	if d.fails() {
		return 0, unix.EIO
	}
	return d.Device.WriteAt(p, offset)
}

func (d *volatileDisk) TryWriteAt(p []byte, offset int64) (bool, error) {
	if d.fails() {
		return true, unix.EIO
	}
	return d.Device.TryWriteAt(p, offset)
}

func (d *volatileDisk) Discard(offset, length int64) error {
	if d.fails() {
		return unix.EIO
	}
	return d.Device.Discard(offset, length)
}

func (d *volatileDisk) Flush() error {
	if d.fails() {
		return unix.EIO
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	_, err := d.ReadAt(d.stable, 0)
	return err
}

func (d *volatileDisk) keeps(lba uint64, data []byte) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return bytes.HasPrefix(d.stable[lba*block:], data)
}

func newVolatileTarget(t *testing.T, path func(*Server), failAt int32) (*target, *volatileDisk) {
	d := &volatileDisk{failAt: failAt, stable: make([]byte, volatileBytes)}
	return newTarget(t, path, func(s *Server) {
		inner := s.device
		s.device = func(image *disk.Disk) scsi.Device {
			d.Device = inner(image)
			return d
		}
	}), d
}

// Whenever a GOOD status promises durability, every acknowledged write must be on stable storage, whichever step fails.
func TestWhatIsAcknowledgedAsStableSurvivesEveryFault(t *testing.T) {
	t.Parallel()
	type step struct {
		command initiator.Command
		lba     uint64
		leaves  []byte
		stable  bool
	}
	write := func(code, flags byte, lba uint64, blocks int, stable bool) step {
		data := pattern(code+byte(lba), blocks*block)
		return step{initiator.Command{CDB: initiator.CDB16(code, flags, lba, blocks), Out: data}, lba, data, stable}
	}
	const fua = 0x08
	swap := compareAndWrite(1600, make([]byte, block), pattern(9, block))
	swap.CDB[1] = fua
	script := []step{
		write(0x8a, fua, 0, 8, true),
		write(0x8a, fua, 8, 1200, true), // In three data segments.
		write(0x8a, 0, 1300, 8, false),
		write(0x8a, 0, 1311, 3, false),
		{command: initiator.SynchronizeCache(), stable: true},
		write(0x8e, 0, 1400, 8, true),   // WRITE AND VERIFY
		write(0x8b, fua, 1500, 8, true), // ORWRITE
		{swap, 1600, pattern(9, block), true},
		{initiator.Unmap(0, 8), 0, make([]byte, 8*block), false},
		{command: initiator.Command{CDB: []byte{0x35, 9: 0}}, stable: true},
		write(0x8a, 0, 1700, 8, false),
		{command: initiator.Command{CDB: initiator.CDB16(0x88, fua, 1700, 8), InBytes: 8 * block}, stable: true},
		write(0x8a, 0, 1800, 8, false),
		{command: initiator.Command{CDB: []byte{0x1b, 5: 0}}, stable: true}, // STOP UNIT
	}
	sweep := func(name string, path func(*Server), writeback bool) {
		for failAt, tripped := int32(0), true; tripped; failAt++ {
			g, d := newVolatileTarget(t, path, failAt)
			g.volume.SetWriteback(writeback)
			s, failures := g.login(), 0
			var unstable []step
			for i, this := range script {
				reply, err := s.Do(this.command)
				if must(t, err); reply.Status != statusGood {
					failures++
					continue
				}
				if unstable = append(unstable, this); writeback && !this.stable {
					continue
				}
				for _, earlier := range unstable {
					if !d.keeps(earlier.lba, earlier.leaves) {
						t.Fatalf("%s, fault %d: a power cut after command %d loses % x",
							name, failAt, i, earlier.command.CDB)
					}
				}
				unstable = nil
			}
			if tripped = d.steps.Load() > failAt; tripped != (failures == 1) {
				t.Fatalf("%s, fault %d: %d commands failed", name, failAt, failures)
			}
		}
	}
	for name, path := range paths {
		sweep(name+", writethrough", path, false)
		sweep(name+", writeback", path, true)
	}
}

func TestWritesInFlightTogetherAreEachStableWhenAnswered(t *testing.T) {
	t.Parallel()
	for name, path := range paths {
		g, d := newVolatileTarget(t, path, -1)
		s := g.login()
		for round := range 10 {
			places := map[uint32]uint64{}
			for i := range uint64(32) {
				p := withImmediateData(s, initiator.WriteFUA(8*i, pattern(byte(round), 8*block)))
				places[p.Get(initiator.TaskTag)] = 8 * i
				must(t, s.Send(p))
			}
			for range places {
				tag := next(t, s, initiator.OpResponse).Get(initiator.TaskTag)
				if !d.keeps(places[tag], pattern(byte(round), 8*block)) {
					t.Fatalf("%s: a write with FUA was answered before a flush that covers it", name)
				}
			}
		}
	}
}

func TestWaitingFlushesShareOneAndHoldNothingElseUp(t *testing.T) {
	t.Parallel()
	g, gate := newGatedTarget(t, "flush")
	g.cacheWrites()
	s := g.login()
	must(t, s.Send(s.CommandPDU(initiator.SynchronizeCache())))
	gate.await(t, 1)
	for range 20 {
		must(t, s.Send(s.CommandPDU(initiator.SynchronizeCache())))
	}
	run(t, s, initiator.Write(0, pattern(1, block)))
	gate.open()
	for range 21 {
		next(t, s, initiator.OpResponse)
	}
	if flushes := gate.waiting.Load(); flushes != 2 {
		t.Errorf("there were %d flushes, want one for the first command and one for the rest", flushes)
	}
}

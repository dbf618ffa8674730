package iscsi

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/gateway/access/accesstest"
	"stowage.dev/stowage/test/await"
	"stowage.dev/stowage/test/initiator"
)

var statusMiscompare = initiator.Check(0xe, 0x1d, 0)

func compareAndWrite(lba uint64, expected, replacement []byte) initiator.Command {
	return initiator.Command{
		CDB: initiator.CDB16(0x89, 0, lba, len(expected)/block), Out: slices.Concat(expected, replacement),
	}
}

// model holds the expected content of the disk, and a session with randomly negotiated parameters.
type model struct {
	g       *target
	s       *initiator.Session
	content []byte
}

const modelBlocks = 1536

func (m *model) Check(*rapid.T) {}

func (m *model) Login(t *rapid.T) {
	if m.s != nil {
		m.s.Close()
	}
	one := func(key string, values ...string) string { return rapid.SampledFrom(values).Draw(t, key) }
	config := m.g.config()
	config.ISID, config.Keys = 1, initiator.Keys{}
	for _, key := range []string{"HeaderDigest", "DataDigest"} {
		config.Keys[key] = one(key, "None", "CRC32C")
	}
	for _, key := range []string{"ImmediateData", "InitialR2T"} {
		config.Keys[key] = one(key, "Yes", "No")
	}
	for _, key := range []string{"FirstBurstLength", "MaxBurstLength", "MaxRecvDataSegmentLength"} {
		config.Keys[key] = one(key, "262144", "16777215", "65536", "5001")
	}
	var err error
	m.s, err = initiator.Login(config)
	must(t, err)
	m.s.SegmentBytes = rapid.SampledFrom([]int{m.s.SegmentBytes, 8192, 3001, 300}).Draw(t, "segment")
}

// extent draws some blocks, and returns the model's bytes for them and as many random ones.
func (m *model) extent(t *rapid.T, maxBlocks int) (lba uint64, stored, fresh []byte) {
	unit := rapid.SampledFrom([]int{1, 8}).Draw(t, "alignment")
	blocks := unit * rapid.IntRange(1, max(1, maxBlocks/unit)).Draw(t, "length")
	start := unit * rapid.IntRange(0, (modelBlocks-blocks)/unit).Draw(t, "start")
	return uint64(start), m.content[start*block:][:blocks*block], pattern(rapid.Byte().Draw(t, "seed"), blocks*block)
}

func (m *model) Read(t *rapid.T) {
	lba, stored, _ := m.extent(t, modelBlocks)
	wantBytes(t, "READ", run(t, m.s, initiator.Read(lba, len(stored)/block)), stored)
}

func (m *model) Write(t *rapid.T) {
	lba, stored, fresh := m.extent(t, min(modelBlocks, m.s.SegmentBytes/8))
	run(t, m.s, initiator.Write(lba, fresh))
	copy(stored, fresh)
}

func (m *model) Verify(t *rapid.T) {
	lba, stored, _ := m.extent(t, 64)
	sent, want := slices.Clone(stored), statusGood
	if rapid.Bool().Draw(t, "differs") {
		sent[rapid.IntRange(0, len(sent)-1).Draw(t, "at")]++
		want = statusMiscompare
	}
	wantStatus(t, m.s, initiator.Command{CDB: initiator.CDB16(0x8f, 0x02, lba, len(sent)/block), Out: sent}, want)
}

func (m *model) OrWrite(t *rapid.T) {
	lba, stored, fresh := m.extent(t, 200)
	run(t, m.s, initiator.Command{CDB: initiator.CDB16(0x8b, 0, lba, len(fresh)/block), Out: fresh})
	for i := range stored {
		stored[i] |= fresh[i]
	}
}

func (m *model) CompareAndWrite(t *rapid.T) {
	lba, stored, fresh := m.extent(t, 8)
	if !bytes.Equal(stored, fresh) {
		wantStatus(t, m.s, compareAndWrite(lba, fresh, fresh), statusMiscompare)
	}
	run(t, m.s, compareAndWrite(lba, stored, fresh))
	copy(stored, fresh)
}

func (m *model) WriteSame(t *rapid.T) {
	lba, stored, fresh := m.extent(t, 300)
	if rapid.Bool().Draw(t, "zeros") {
		clear(fresh)
	}
	unmapBit := rapid.SampledFrom([]byte{0, 0x08}).Draw(t, "unmap")
	run(t, m.s, initiator.Command{CDB: initiator.CDB16(0x93, unmapBit, lba, len(stored)/block), Out: fresh[:block]})
	copy(stored, bytes.Repeat(fresh[:block], len(stored)/block))
}

func (m *model) Unmap(t *rapid.T) {
	lba, stored, _ := m.extent(t, 300)
	run(t, m.s, initiator.Unmap(lba, len(stored)/block))
	clear(stored)
}

func TestRandomCommandsMatchAModel(t *testing.T) {
	t.Parallel()
	for name, path := range paths {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := newTarget(t, path)
			open, err := g.volume.Acquire() // So that no login waits for the last one's flush.
			must(t, err)
			defer g.volume.Release()
			rapid.Check(t, func(t *rapid.T) {
				m := &model{g: g, content: make([]byte, modelBlocks*block)}
				must(t, open.Disk.Discard(0, modelBlocks*block))
				m.Login(t)
				defer func() { m.s.Close() }()
				t.Repeat(rapid.StateMachineActions(m))
				wantBytes(t, "the image", g.image(0, len(m.content)), m.content)
			})
		})
	}
}

func TestTheLargestTransferAndAFullWindow(t *testing.T) {
	t.Parallel()
	for _, path := range paths {
		s := newTarget(t, path).login()
		data := pattern(1, 16<<20)
		run(t, s, initiator.Write(8, data))
		wantBytes(t, "16 MiB", run(t, s, initiator.Read(8, len(data)/block)), data)
		wantStatus(t, s, initiator.Read(8, len(data)/block+1), initiator.Check(5, 0x24, 0))

		wanted := map[uint32][]byte{}
		for i := range commandWindow {
			p := s.CommandPDU(initiator.Read(uint64(8+i), 1))
			wanted[p.Get(initiator.TaskTag)] = data[i*block:][:block]
			must(t, s.Send(p))
		}
		for range commandWindow {
			p := next(t, s, initiator.OpDataIn)
			wantBytes(t, "one of many reads", p.Data, wanted[p.Get(initiator.TaskTag)])
			delete(wanted, p.Get(initiator.TaskTag))
		}
	}
}

// Each session increments a counter with COMPARE AND WRITE, in eight blocks at once. No increment may be lost, and no
// read may see a partial one.
func TestCompareAndWriteIsAtomicBetweenSessions(t *testing.T) {
	t.Parallel()
	const sessions, counts = 4, 100
	g := newTarget(t)
	filled := func(count uint64) []byte { return bytes.Repeat(be.AppendUint64(nil, count), block) }
	var all sync.WaitGroup
	for range sessions {
		s := g.login()
		all.Go(func() {
			for won := 0; won < counts; {
				seen, err := s.Run(initiator.Read(4, 8))
				if err != nil || !bytes.Equal(seen, filled(be.Uint64(seen))) {
					t.Errorf("a read was torn, or failed: %v", err)
					return
				}
				if _, err = s.Run(compareAndWrite(4, seen, filled(be.Uint64(seen)+1))); err == nil {
					won++
				} else if !errors.Is(err, statusMiscompare) {
					t.Error(err)
					return
				}
			}
		})
	}
	all.Wait()
	wantBytes(t, "the count", g.image(4*block, 8*block), filled(sessions*counts))
}

func TestResiduals(t *testing.T) {
	t.Parallel()
	s := newTarget(t).login()
	read, write := initiator.Read(0, 2).CDB, initiator.Write(0, make([]byte, 2*block)).CDB
	for name, c := range map[string]struct {
		command initiator.Command
		want    initiator.Reply
	}{
		"read, long buffer": {
			initiator.Command{CDB: read, InBytes: 1500}, initiator.Reply{Residual: 476, Data: make([]byte, 1024)},
		},
		"read, short buffer": {
			initiator.Command{CDB: read, InBytes: 201}, initiator.Reply{Residual: -823, Data: make([]byte, 201)},
		},
		"write, more data": {initiator.Command{CDB: write, Out: make([]byte, 1500)}, initiator.Reply{Residual: 476}},
		"write, one block": {initiator.Command{CDB: write, Out: make([]byte, 512)}, initiator.Reply{Residual: -512}},
		"write, half of one": {
			initiator.Command{CDB: write, Out: make([]byte, 256)}, initiator.Reply{
				Status: initiator.Check(5, 0x0e, 3), Residual: -768,
			},
		},
		"write, as a read": {
			initiator.Command{CDB: write, InBytes: 1024}, initiator.Reply{
				Status: initiator.Check(5, 0x0e, 3), Residual: -1024,
			},
		},
		"past the end": {
			initiator.Read(diskBytes/block-1, 2), initiator.Reply{Status: initiator.Check(5, 0x21, 0), Residual: 1024},
		},
	} {
		got, err := s.Do(c.command)
		must(t, err)
		if got.Status != c.want.Status || got.Residual != c.want.Residual || len(got.Data) != len(c.want.Data) {
			t.Errorf("%s: got %v, a residual of %d and %d bytes", name, got.Status, got.Residual, len(got.Data))
		}
	}
}

func TestFailuresOfTheDiskGiveExactSenseAndAreCounted(t *testing.T) {
	t.Parallel()
	write := initiator.WriteFUA(0, pattern(1, 1<<20))
	for _, c := range []struct {
		operation string
		err       error
		command   initiator.Command
		want      initiator.Status
	}{
		{"write", unix.ENOSPC, write, initiator.Check(7, 0x27, 0x07)},
		{"write", unix.EDQUOT, write, initiator.Check(7, 0x27, 0x07)},
		{"write", unix.EIO, write, initiator.Check(3, 0x0c, 0)},
		{"flush", unix.EIO, write, initiator.Check(3, 0x0c, 0)},
		{"flush", unix.EIO, initiator.SynchronizeCache(), initiator.Check(3, 0x0c, 0)},
		{"read", unix.EIO, initiator.Read(0, 2048), initiator.Check(3, 0x11, 0)},
	} {
		g := newTarget(t, slow(func(operation string) error {
			if operation == c.operation {
				return fmt.Errorf("%s: %w", operation, c.err)
			}
			return nil
		}))
		s := g.login()
		wantStatus(t, s, c.command, c.want)
		wantStatus(t, s, testUnitReady, statusGood)
		if totals := g.store.Table.ByID(g.volume.ID).Meter().Totals(); totals.Errors != 1 || totals.WrittenBytes != 0 {
			t.Errorf("after %v in a %s the meter reads %+v", c.err, c.operation, totals)
		}
	}
}

func TestAFailedDiskServesNothingFromTheCache(t *testing.T) {
	t.Parallel()
	g := newTarget(t)
	s, write := g.login(), initiator.Write(0, pattern(1, 1<<20))
	run(t, s, write)
	open, err := g.volume.Acquire()
	must(t, err)
	defer g.volume.Release()
	open.Disk.Stop(unix.EIO)
	for _, command := range []initiator.Command{initiator.Read(0, 8), initiator.Read(0, 2048), write,
		initiator.SynchronizeCache(), testUnitReady} {
		wantStatus(t, s, command, initiator.Check(4, 0x3e, 0x01))
	}
}

func TestConnectionsAreListedWithTheirCounters(t *testing.T) {
	t.Parallel()
	g := newTarget(t)
	s := g.login()
	run(t, s, initiator.Write(0, pattern(1, 1<<20)))
	run(t, s, initiator.Read(0, 1024))
	connections, err := g.store.Table.Connections(t.Context())
	must(t, err)
	if len(connections) != 1 || connections[0].Client.Name != initiator.DefaultName ||
		connections[0].Totals.WrittenBytes != 1<<20 || connections[0].Totals.ReadBytes != 1024*block {
		t.Fatalf("listed %+v", connections)
	}
	must(t, s.Logout())
	if connections, err = g.store.Table.Connections(t.Context()); err != nil || len(connections) > 0 {
		t.Errorf("after the logout's response, listed %+v, %v", connections, err)
	}
}

func TestGrowthIsAnnouncedToEachSessionOnce(t *testing.T) {
	t.Parallel()
	g := newTarget(t)
	sessions := []*initiator.Session{g.login(), g.login()}
	g.volume.Change(func(e *access.Export) { e.SizeBytes = 2 * diskBytes })
	for _, s := range sessions {
		wantStatus(t, s, initiator.Read(0, 1), initiator.Check(6, 0x2a, 0x09))
		run(t, s, initiator.Write(2*diskBytes/block-1, pattern(1, block)))
	}
}

var statusWriteProtected = initiator.Check(7, 0x27, 0)

func readOnly(e *access.Export) { e.Grants = accesstest.Loopback(access.Rights{ReadOnly: true}) }

func TestAWriteThatWaitsForItsDataDoesNotDelayAFence(t *testing.T) {
	t.Parallel()
	g := newTarget(t)
	s, write := g.login(), initiator.Write(0, pattern(1, 8*block))
	must(t, s.Send(s.CommandPDU(write)))
	r2t := next(t, s, initiator.OpR2T)
	g.volume.Change(readOnly)
	must(t, s.Send(s.DataOut(r2t.Get(initiator.TaskTag), r2t.Get(initiator.TransferTag), write.Out, 0,
		len(write.Out))...))
	if got := initiator.ReplyOf(next(t, s, initiator.OpResponse)).Status; got != statusWriteProtected {
		t.Errorf("the write gave %v", got)
	}
	wantStatus(t, s, write, statusWriteProtected)
	wantBytes(t, "the disk", run(t, s, initiator.Read(0, 8)), make([]byte, 8*block))
}

func TestABrokenConnectionLeavesNoHalfBlock(t *testing.T) {
	t.Parallel()
	g := newTarget(t)
	s, data := g.login(), pattern(1, 2*block)
	p := s.CommandPDU(initiator.Write(0, data))
	p.Data = data[:block+100]
	must(t, s.Send(p))
	next(t, s, initiator.OpR2T)
	await.Until(t, "the whole block is written", func() bool { return bytes.Equal(g.image(0, block), data[:block]) })
	s.Close()
	await.Until(t, "the session has ended", func() bool { return g.connectionCount() == 0 })
	wantBytes(t, "the second block", g.image(block, block), make([]byte, block))
}

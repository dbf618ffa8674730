package scsi

import (
	"encoding/hex"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/disk"
)

const testBlocks = 2048

type memoryRecord struct {
	data []byte
	err  error // What Save fails with.
}

func (r *memoryRecord) Load() ([]byte, error) { return r.data, nil }

func (r *memoryRecord) Save(data []byte) error {
	if r.err == nil {
		r.data = data
	}
	return r.err
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openDisk(t testing.TB, blocks int64, capabilities store.Capabilities) *disk.Disk {
	path := filepath.Join(t.TempDir(), "image")
	must(t, os.WriteFile(path, nil, 0o600))
	must(t, os.Truncate(path, blocks*BlockBytes))
	d, err := disk.Open(disk.Options{Path: path, Capabilities: capabilities})
	must(t, err)
	t.Cleanup(func() { _ = d.Close() })
	return d
}

func thinDisk(t testing.TB) *disk.Disk {
	return openDisk(t, testBlocks, store.Capabilities{PunchHole: true, SeekHole: true})
}

func unitOptions(d Device, record Record) Options {
	return Options{
		ID: store.ID{0xab, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}, TargetName: "iqn.t", PortName: "iqn.t,t,0x0001",
		Device: d, Reservations: record, Logger: slog.New(slog.DiscardHandler),
	}
}

func newUnit(t testing.TB, d Device, record Record) *Unit {
	u, err := NewUnit(unitOptions(d, record))
	must(t, err)
	return u
}

// plainWriteback is a write cache that is always enabled and never faulted.
type plainWriteback struct{}

func (plainWriteback) Enabled() bool { return true }
func (plainWriteback) Admit() bool   { return true }
func (plainWriteback) Flushed()      {}
func (plainWriteback) Faulted() bool { return false }

// port is a minimal transport that can run a command.
type port struct {
	*Nexus
	t        testing.TB
	lun      uint64
	readOnly bool
}

func connect(t testing.TB, u *Unit, name string) *port {
	p := &port{Nexus: u.Connect(name, plainWriteback{}), t: t}
	p.want(attentionResults[attentionPowerOn], testUnitReadyCDB)
	return p
}

func (p *port) run(cdb, out []byte) (in []byte, r Result) {
	c := &Command{LUN: p.lun, DataOutBytes: len(out)}
	copy(c.CDB[:], cdb)
	if r = p.Begin(c, p.readOnly); !r.Good() {
		return nil, r
	}
	switch out = out[:min(len(out), c.Length)]; c.Kind {
	case KindRead:
		in = make([]byte, c.Length)
		r = p.Read(c, in, 0)
	case KindWrite:
		r = p.Write(c, out, 0, p.readOnly)
	case KindOther:
		in, r = p.Execute(c, out, p.readOnly)
	}
	return in, r
}

func unhex(text string) []byte {
	data, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		panic(err)
	}
	return data
}

// want runs a CDB, given in hex, and requires a result.
func (p *port) want(want Result, cdb string, out ...byte) []byte {
	p.t.Helper()
	in, got := p.run(unhex(cdb), out)
	if got != want {
		p.t.Fatalf("%s: %s gave %+v, want %+v", p.port, cdb, got, want)
	}
	return in
}

// wantData requires a CDB to succeed with this Data-In, given in hex.
func (p *port) wantData(cdb, want string) {
	p.t.Helper()
	if got := p.want(good, cdb); string(got) != string(unhex(want)) {
		p.t.Fatalf("%s: %s gave\n%x, want\n%x", p.port, cdb, got, unhex(want))
	}
}

// wantAttentions requires exactly these unit attentions to be pending.
func (p *port) wantAttentions(attentions ...attention) {
	p.t.Helper()
	for _, a := range attentions {
		p.want(attentionResults[a], testUnitReadyCDB)
	}
	p.want(good, testUnitReadyCDB)
}

const (
	testUnitReadyCDB = "00"
	readCDB          = "28 00 00000000 00 0001"
	writeCDB         = "2a 00 00000000 00 0001"
)

func (p *port) wantWrite(want Result) {
	p.t.Helper()
	p.want(want, writeCDB, zeroBlock[:]...)
}

func reserveOutCDB(action byte, kind reservationType) string {
	return fmt.Sprintf("5f %02x %02x 0000 00000018", action, kind)
}

func reserveOutList(key, actionKey uint64) []byte {
	return append(be.AppendUint64(be.AppendUint64(nil, key), actionKey), make([]byte, 8)...)
}

func (p *port) reserveOut(want Result, action byte, kind reservationType, key, actionKey uint64) {
	p.t.Helper()
	p.want(want, reserveOutCDB(action, kind), reserveOutList(key, actionKey)...)
}

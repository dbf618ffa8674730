package scsi

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"slices"
	"testing"

	"stowage.dev/stowage/store"
)

func newPort(t testing.TB) *port { return connect(t, newUnit(t, thinDisk(t), new(memoryRecord)), "a") }

func TestReportedOperationCodesAreThoseThatDispatch(t *testing.T) {
	for _, capabilities := range []store.Capabilities{{}, {PunchHole: true}} {
		p := connect(t, newUnit(t, openDisk(t, testBlocks, capabilities), new(memoryRecord)), "a")
		reported := map[byte]bool{}
		for descriptor := range slices.Chunk(p.want(good, "a3 0c 00 00 0000 0000ffff")[4:], 8) {
			code, length := descriptor[0], int(descriptor[7])
			if want := [8]int{6, 10, 10, 0, 16, 12}[code>>5]; length != want {
				t.Errorf("%#02x has a CDB of %d bytes, and its group has %d", code, length, want)
			}
			reported[code] = true
		}
		for code := range 256 {
			if _, r := p.run([]byte{byte(code)}, nil); (r == invalidCommandOperationCode) == reported[byte(code)] {
				t.Errorf("%#02x: reported %v, and gives %+v", code, reported[byte(code)], r)
			}
			p.run(unhex("17"), nil)
		}
		thin := p.want(good, "9e 10 0000000000000000 00000020")[14] != 0
		lbpu := p.want(good, "12 01 b2 00ff")[5] != 0
		if reported[0x42] != capabilities.PunchHole || thin != capabilities.PunchHole || lbpu != thin {
			t.Errorf("with %+v: UNMAP %v, LBPME %v, LBPU %v", capabilities, reported[0x42], thin, lbpu)
		}
	}
}

// Nodes identify their disks, and multipath its paths, by these values, so they must never change.
func TestIdentityComesFromTheID(t *testing.T) {
	p := newPort(t)
	serial := hex.EncodeToString([]byte("ab02030405060708090a0b0c"))
	p.wantData("12 01 80 00ff", "00 80 0018"+serial)
	p.wantData("12 01 83 0034", "00 83 0058 01 03 00 08 3b02030405060708 02 01 00 20"+
		hex.EncodeToString([]byte("STOWAGE "))+serial)
}

func TestADiskAbove2TiB(t *testing.T) {
	d := openDisk(t, 1<<33, store.Capabilities{PunchHole: true, SeekHole: true})
	p := connect(t, newUnit(t, d, new(memoryRecord)), "a")
	p.wantData("25", "ffffffff 00000200")
	p.wantData("9e 10 0000000000000000 00000010", "00000001ffffffff 00000200 00 03 c000")
	p.wantData("9e 12 0000000000000000 00000018", "00000014 00000000 0000000000000000 80000000 01 000000")
	p.want(good, "8a 00 00000001ffffffff 00000001", zeroBlock[:]...)
	p.want(lbaOutOfRange, "88 00 00000001ffffffff 00000002")
	p.want(lbaOutOfRange, "88 00 ffffffffffffffff 00000002")
}

func TestOnlyLUN0Exists(t *testing.T) {
	p := newPort(t)
	p.lun = 1 << 48
	p.wantData("12 00 00 0001", "7f")
	p.wantData("a0 00 00 000000 00000100", "00000008 00000000 0000000000000000")
	p.wantData("03 01 0000 ff", "72 05 25 00 00000000")
	p.want(logicalUnitNotSupported, readCDB)
}

func TestSenseDataInBothFormats(t *testing.T) {
	p := newPort(t)
	other := connect(t, p.unit, "b")
	differing := make([]byte, 2*BlockBytes)
	differing[0x203] = 1
	p.want(miscompare(0x203), "2f 02 00000000 00 0002", differing...)
	p.want(invalidFieldInCDB(1), "28 20 00000000 00 0001")
	wantSense := func(r Result, want string) {
		t.Helper()
		if got := p.AppendSense(nil, r); !bytes.Equal(got, unhex(want)) {
			t.Errorf("got %x, want %s", got, want)
		}
	}
	wantSense(miscompare(0x203), "f0 00 0e 00000203 0a 00000000 1d 00 00 000000")
	wantSense(invalidFieldInCDB(1), "70 00 05 00000000 0a 00000000 24 00 00 c00001")
	wantSense(reservationConflict, "")

	p.want(good, "15 10 0000 10", unhex("00000000 0a0a 2410 0040 0000 ffff 0000")...)
	wantSense(miscompare(0x203), "72 0e 1d 00 000000 0c 000a8000 0000000000000203")
	wantSense(invalidFieldInCDB(1), "72 05 24 00 000000 08 02060000 c00001 00")
	other.want(good, "12 00 00 0024") // INQUIRY leaves the attention, and REQUEST SENSE takes it.
	other.wantData("03 00 0000 0e", "70 00 06 00000000 0a 00000000 2a 01")
	other.wantAttentions()
}

func TestModeSelectChangesOnlyWhatIsChangeable(t *testing.T) {
	p := newPort(t)
	const protect = "0a0a 2010 0840 0000 ffff 0000"
	p.wantData("1a 08 4a 00 ff", "0f 00 10 00 0a0a 0400 0800 0000 0000 0000")
	p.want(invalidFieldInParameterList(18), "15 10 0000 24",
		unhex("00000000"+protect+"0812 00"+fmt.Sprintf("%034d", 0))...)
	p.want(invalidFieldInParameterList(8), "15 10 0000 0c", unhex("00000008 00000000 00001000")...)
	p.want(parameterListLengthError, "15 10 0000 06", unhex("00000000 0a0a")...)
	p.wantWrite(good)
	p.want(good, "55 10 0000000000 001c", unhex("00000000 00000008 00000800 00000200"+protect)...)
	p.wantData("5a 10 0a 00 000000 00ff", "0022 00 90 01 00 0010 0000000000000800 0000000000000200"+protect)
	p.wantWrite(softwareWriteProtected)
}

func TestUnmapAndWriteSameMakeHoles(t *testing.T) {
	p := newPort(t)
	ones := bytes.Repeat([]byte{1}, BlockBytes)
	p.want(good, "41 08 00000000 00 0000", ones...) // UNMAP must not lose what is not zeros.
	p.wantData("9e 12 0000000000000000 000000ff", "00000014 00000000 0000000000000000 00000800 00000000")

	const first, pastTheEnd = "0000000000000000 00000200 00000000", "0000000000000800 00000001 00000000"
	p.want(lbaOutOfRange, "42 00 00000000 00 0028", unhex("0026 0020 00000000"+first+pastTheEnd)...)
	p.want(good, "8f 06 0000000000000000 00000800", ones...)
	p.want(good, "42 00 00000000 00 0018", unhex("0016 0010 00000000"+first)...)
	p.want(good, "93 09 0000000000000600 00000200")
	p.want(good, "2f 06 00000600 00 0200", zeroBlock[:]...)
	p.wantData("9e 12 0000000000000003 000000ff", "00000034 00000000"+
		"0000000000000003 000001fd 01000000 0000000000000200 00000400 00000000 0000000000000600 00000200 01000000")
}

// FuzzCommand runs any CDB with any parameters. Under a read-only grant it must change nothing, and
// whatever it does to the reservations must load again.
func FuzzCommand(f *testing.F) {
	for _, op := range operations {
		cdb := make([]byte, len(op.usage))
		cdb[0], cdb[1] = op.usage[0], byte(op.action())
		f.Add(cdb, []byte{})
		f.Add(op.usage, bytes.Repeat([]byte{0xff}, BlockBytes))
		short := slices.Clone(cdb)
		short[len(short)-2-min(len(short)/12, 1)] = 1
		f.Add(short, bytes.Repeat([]byte{1}, BlockBytes))
	}
	f.Add(unhex(reserveOutCDB(actionPreempt, exclusiveAccess)), reserveOutList(1<<64-1, 1<<64-1))
	f.Add(unhex("42 00 00000000 00 0018"), unhex("0016 0010 00000000 0000000000000000 00000008 00000000"))
	f.Add(unhex("15 10 0000 18"), unhex("00000008 00000000 00000200 0a0a 2410 0040 0000 ffff 0000"))
	f.Add(unhex("89 00 0000000000000000 00000001"), bytes.Repeat([]byte{7}, 2*BlockBytes))
	const blocks = 64
	d := openDisk(f, blocks, store.Capabilities{PunchHole: true, SeekHole: true})
	content := bytes.Repeat([]byte{7}, blocks*BlockBytes)
	f.Fuzz(func(t *testing.T, cdb, out []byte) {
		_, err := d.WriteAt(content, 0)
		must(t, err)
		record := &memoryRecord{data: []byte(firstFormat)}
		p := connect(t, newUnit(t, d, record), "iqn.a,i,0x00023d000001")
		p.readOnly = true
		p.run(cdb, out)
		if !bytes.Equal(p.want(good, "28 00 00000000 00 0040"), content) || string(record.data) != firstFormat ||
			p.unit.modes.Load() != 0 {
			t.Fatal("a read-only client has changed something")
		}
		p.readOnly = false
		if _, r := p.run(cdb, out); r.Fault() || len(p.AppendSense(nil, r)) > MaxSenseBytes {
			t.Fatalf("it gave %+v on a healthy disk", r)
		}
		newUnit(t, d, record)
	})
}

package scsi

import (
	"encoding/hex"
	"strings"
	"sync"
)

// change says what a command modifies.
type change uint8

const (
	changesNothing change = iota
	changesBlocks
	changesState // Reservations or modes.
)

// operation is a command that the unit supports. One table of them serves both to dispatch and to answer
// REPORT SUPPORTED OPERATION CODES.
type operation struct {
	// The CDB USAGE DATA of SPC-4: the operation code, any service action, and a one for each bit that may
	// be set. A CDB with any other bit set is refused.
	usage     []byte
	hasAction bool

	anyLUN         bool // It works for any LUN, and does not report a unit attention.
	needsThin      bool
	access         access
	changes        change
	accessesBlocks bool
	atomic         bool // No other command accesses blocks while it runs.
	plainWrite     bool // Its Data-Out is written to the disk unchanged.

	// begin decodes the CDB without blocking. The default is KindOther with no parameters.
	begin func(n *Nexus, c *Command) Result
	// handleSegment handles a segment of a KindWrite command, which starts at offset at within its Data-Out.
	handleSegment func(u *Unit, c *Command, p []byte, at int) Result
	// A KindOther command has either execute, or report and the position of the CDB's ALLOCATION LENGTH.
	execute    func(n *Nexus, c *Command, parameters []byte) Result
	report     func(n *Nexus, c *Command, readOnly bool) ([]byte, Result)
	allocation struct{ index, width int }
}

const serviceActionMask = 0x1f

var (
	operations []*operation      // In the order in which they are reported.
	byCode     [256][]*operation // More than one if they have service actions.
)

func init() {
	read := operation{access: accessRead, accessesBlocks: true, begin: beginRead}
	write := operation{
		access: accessWrite, changes: changesBlocks, plainWrite: true, begin: beginWrite, handleSegment: writeSegment,
	}
	writeAndVerify := operation{
		access: accessWrite, changes: changesBlocks, atomic: true, begin: beginWriteAndVerify,
		handleSegment: writeAndVerifySegment,
	}
	verify := operation{
		access: accessRead, accessesBlocks: true, begin: beginVerify, handleSegment: compareSegment,
		execute: verifyMedium,
	}
	writeSame := operation{
		access: accessWrite, changes: changesBlocks, accessesBlocks: true, begin: beginWriteSame, execute: writeSame,
	}
	prefetch := operation{access: accessRead, begin: (*Nexus).setRangeToEnd, execute: prefetch}
	synchronize := operation{access: accessWrite, accessesBlocks: true, begin: beginSynchronizeCache}
	modeSelect := operation{access: accessWrite, changes: changesState, begin: beginModeSelect, execute: modeSelect}
	reserve := operation{access: accessAlways, changes: changesState, execute: reserve}
	release := operation{access: accessAlways, changes: changesState, execute: release}
	requestSense := reporting(accessAlways, requestSense, 4, 1).forAnyLUN()
	requestSense.begin = beginRequestSense
	reserveIn := reporting(accessAlways, persistentReserveIn, 7, 2).withAction()
	reserveOut := operation{
		hasAction: true, access: accessAlways, changes: changesState, begin: beginReserveOut,
		execute: persistentReserveOut,
	}

	add("00 000000 00 00", operation{access: accessStatus, execute: testUnitReady})
	add("03 01 0000 ff 00", requestSense)
	add("08 1fffff ff 00", read)
	add("0a 1fffff ff 00", write)
	add("12 01 ff ffff 00", reporting(accessAlways, inquiry, 3, 2).forAnyLUN())
	add("15 10 0000 ff 00", modeSelect)
	add("16 000000 00 00", reserve)
	add("17 000000 00 00", release)
	add("1a 08 ff ff ff 00", reporting(accessRead, modeSense, 4, 1))
	add("1b 01 00 0f f7 00", operation{access: accessStatus, begin: beginStartStopUnit})
	add("25 00 ffffffff 0000 01 00", reporting(accessAlways, readCapacity10, 0, 0))
	add("28 1a ffffffff 3f ffff 00", read)
	add("2a 1a ffffffff 3f ffff 00", write)
	add("2e 12 ffffffff 3f ffff 00", writeAndVerify)
	add("2f 16 ffffffff 3f ffff 00", verify)
	add("34 02 ffffffff 3f ffff 00", prefetch)
	add("35 06 ffffffff 3f ffff 00", synchronize)
	add("37 00 1f 00000000 ffff 00", reporting(accessRead, readDefectData, 7, 2))
	add("41 08 ffffffff 3f ffff 00", writeSame)
	add("42 00 00000000 3f ffff 00", operation{
		needsThin: true, access: accessWrite, changes: changesBlocks, accessesBlocks: true, begin: beginUnmap,
		execute: unmap,
	})
	add("55 10 0000000000 ffff 00", modeSelect)
	add("56 00 0000000000 0000 00", reserve)
	add("57 00 0000000000 0000 00", release)
	add("5a 18 ff ff 000000 ffff 00", reporting(accessRead, modeSense, 7, 2))
	for _, action := range []string{"00", "01", "02", "03"} {
		add("5e"+action+"0000000000 ffff 00", reserveIn)
	}
	for _, action := range []string{"00", "01", "02", "03", "04", "05", "06"} {
		add("5f"+action+"ff 0000 ffffffff 00", reserveOut)
	}
	add("88 1a ffffffffffffffff ffffffff 3f 00", read)
	add("89 1a ffffffffffffffff 000000ff 3f 00", operation{
		access: accessWrite, changes: changesBlocks, accessesBlocks: true, atomic: true,
		begin: beginCompareAndWrite, execute: compareAndWrite,
	})
	add("8a 1a ffffffffffffffff ffffffff 3f 00", write)
	add("8b 1a ffffffffffffffff ffffffff 3f 00", operation{
		access: accessWrite, changes: changesBlocks, atomic: true, begin: beginWrite, handleSegment: orWriteSegment,
	})
	add("8e 12 ffffffffffffffff ffffffff 3f 00", writeAndVerify)
	add("8f 16 ffffffffffffffff ffffffff 3f 00", verify)
	add("90 02 ffffffffffffffff ffffffff 3f 00", prefetch)
	add("91 06 ffffffffffffffff ffffffff 3f 00", synchronize)
	add("93 09 ffffffffffffffff ffffffff 3f 00", writeSame)
	add("9e 10 ffffffffffffffff ffffffff 01 00", reporting(accessAlways, readCapacity16, 10, 4).withAction())
	add("9e 12 ffffffffffffffff ffffffff 00 00", reporting(accessRead, getLBAStatus, 10, 4).withAction())
	add("a0 00 ff 000000 ffffffff 00 00", reporting(accessAlways, reportLUNs, 6, 4).forAnyLUN())
	add("a3 0c 87 ff ffff ffffffff 00 00", reporting(accessRead, reportOperationCodes, 6, 4).withAction())
	add("a3 0d 80 000000 ffffffff 00 00", reporting(accessRead, reportTaskManagement, 6, 4).withAction())
	add("a8 1a ffffffff ffffffff 3f 00", read)
	add("aa 1a ffffffff ffffffff 3f 00", write)
	add("ae 12 ffffffff ffffffff 3f 00", writeAndVerify)
	add("af 16 ffffffff ffffffff 3f 00", verify)
	add("b7 1f ffffffff ffffffff 00 00", reporting(accessRead, readDefectData, 6, 4))
}

func add(usage string, op operation) {
	var err error
	if op.usage, err = hex.DecodeString(strings.ReplaceAll(usage, " ", "")); err != nil {
		panic(err)
	}
	operations = append(operations, &op)
	byCode[op.usage[0]] = append(byCode[op.usage[0]], &op)
}

func reporting(access access, report func(*Nexus, *Command, bool) ([]byte, Result), index, width int) operation {
	op := operation{access: access, report: report}
	op.allocation.index, op.allocation.width = index, width
	return op
}

func (op operation) forAnyLUN() operation {
	op.anyLUN = true
	return op
}

func (op operation) withAction() operation {
	op.hasAction = true
	return op
}

func (op *operation) action() uint16 {
	if !op.hasAction {
		return 0
	}
	return uint16(op.usage[1])
}

// lookUp returns an operation, or nil and the reason. It ignores action if the operation code has no service actions.
func (u *Unit) lookUp(code byte, action uint16) (*operation, Result) {
	for _, op := range byCode[code] {
		if op.needsThin && !u.thin {
			return nil, invalidCommandOperationCode
		}
		if !op.hasAction || op.action() == action {
			return op, good
		}
	}
	if len(byCode[code]) > 0 {
		return nil, invalidFieldInCDB(1)
	}
	return nil, invalidCommandOperationCode
}

func (op *operation) checkCDB(cdb *[16]byte) Result {
	const vendorSpecific = 0xc0 // These bits of the CONTROL byte are ignored.
	control := len(op.usage) - 1
	for i, allowed := range op.usage[:control] {
		if cdb[i]&^allowed != 0 {
			return invalidFieldInCDB(i)
		}
	}
	if cdb[control]&^vendorSpecific != 0 {
		return invalidFieldInCDB(control)
	}
	return good
}

// maxReportBytes is larger than any report.
const maxReportBytes = 1 << 20

func (op *operation) allocationLength(c *Command) int {
	if op.allocation.width == 0 {
		return maxReportBytes
	}
	return int(min(c.field(op.allocation.index, op.allocation.width), maxReportBytes))
}

// lockMedium locks medium, exclusively for an atomic operation, and returns the lock to release.
func (u *Unit) lockMedium(op *operation) sync.Locker {
	lock := u.medium.RLocker()
	if op.atomic {
		lock = &u.medium
	}
	lock.Lock()
	return lock
}

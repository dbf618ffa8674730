package scsi

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

const (
	readKeysCDB        = "5e 00 0000000000 0100"
	readReservationCDB = "5e 01 0000000000 0100"
)

// cluster returns a reservation holder with key 1, a registrant with key 2, and an unregistered port.
func cluster(t *testing.T, record Record, kind reservationType) (holder, registrant, unregistered *port) {
	u := newUnit(t, thinDisk(t), record)
	holder, registrant, unregistered = connect(t, u, "a"), connect(t, u, "b"), connect(t, u, "c")
	holder.reserveOut(good, actionRegister, 0, 0, 1)
	registrant.reserveOut(good, actionRegisterAndIgnore, 0, 99, 2)
	holder.reserveOut(good, actionReserve, kind, 1, 0)
	return holder, registrant, unregistered
}

func TestEachTypeAdmitsWhomItShouldBeforeAndAfterARestart(t *testing.T) {
	no := reservationConflict
	for kind, want := range map[reservationType]struct{ registrantReads, registrantWrites, unregisteredReads Result }{
		writeExclusive:                 {good, no, good},
		exclusiveAccess:                {no, no, no},
		writeExclusiveRegistrantsOnly:  {good, good, good},
		exclusiveAccessRegistrantsOnly: {good, good, no},
		writeExclusiveAllRegistrants:   {good, good, good},
		exclusiveAccessAllRegistrants:  {good, good, no},
	} {
		record := new(memoryRecord)
		holder, registrant, unregistered := cluster(t, record, kind)
		for range 2 {
			holder.wantWrite(good)
			registrant.want(want.registrantReads, readCDB)
			registrant.wantWrite(want.registrantWrites)
			unregistered.want(want.unregisteredReads, readCDB)
			unregistered.wantWrite(no)
			unregistered.want(no, "42 00 00000000 00 0000")
			unregistered.want(good, testUnitReadyCDB)
			unregistered.wantData(readKeysCDB, "00000002 00000010 0000000000000001 0000000000000002")
			u := newUnit(t, holder.unit.device, record)
			holder, registrant, unregistered = connect(t, u, "a"), connect(t, u, "b"), connect(t, u, "c")
		}
	}
}

func TestWrongKeysAndTypesChangeNothing(t *testing.T) {
	record := new(memoryRecord)
	holder, registrant, unregistered := cluster(t, record, writeExclusive)
	before := string(record.data)
	holder.reserveOut(reservationConflict, actionRegister, 0, 9, 3)
	holder.reserveOut(reservationConflict, actionReserve, exclusiveAccess, 1, 0)
	holder.reserveOut(invalidFieldInCDB(2), actionReserve, 0x11, 1, 0)
	holder.reserveOut(invalidReleaseOfReservation, actionRelease, exclusiveAccess, 1, 0)
	registrant.reserveOut(good, actionRelease, writeExclusive, 2, 0)
	registrant.reserveOut(reservationConflict, actionReserve, writeExclusive, 2, 0)
	registrant.reserveOut(reservationConflict, actionPreempt, writeExclusive, 2, 9)
	registrant.reserveOut(invalidFieldInParameterList(8), actionPreempt, writeExclusive, 2, 0)
	registrant.reserveOut(invalidFieldInCDB(2), actionPreempt, 2, 2, 1)
	unregistered.reserveOut(reservationConflict, actionClear, 0, 0, 0)
	unregistered.reserveOut(reservationConflict, actionPreempt, writeExclusive, 0, 1)
	unregistered.want(parameterListLengthError, "5f 00 00 0000 ffffffff")
	unregistered.readOnly = true
	unregistered.reserveOut(writeProtected, actionRegister, 0, 0, 3)
	if string(record.data) != before {
		t.Errorf("the record went from %s to %s", before, record.data)
	}
}

func TestPreemptionStopsAWriteThatHasBegun(t *testing.T) {
	for action, want := range map[byte]Result{actionPreempt: reservationConflict, actionPreemptAndAbort: taskAborted} {
		holder, registrant, unregistered := cluster(t, new(memoryRecord), writeExclusive)
		unregistered.reserveOut(good, actionRegister, 0, 0, 3)
		write := &Command{CDB: [16]byte{0x2a, 8: 1}, DataOutBytes: BlockBytes}
		if r := holder.Begin(write, false); !r.Good() {
			t.Fatal(r)
		}
		registrant.reserveOut(good, action, exclusiveAccess, 2, 1)
		if got := holder.Write(write, zeroBlock[:], 0, false); got != want {
			t.Errorf("the write gave %+v, want %+v", got, want)
		}
		holder.wantAttentions(attentionRegistrationsPreempted)
		unregistered.wantAttentions(attentionReservationsReleased)
		registrant.wantAttentions()
		holder.wantWrite(reservationConflict)
		holder.wantData(readReservationCDB, "00000004 00000010 0000000000000002 00000000 00 03 0000")
	}
}

func TestPreemptingOnesOwnKey(t *testing.T) {
	holder, registrant, secondPath := cluster(t, new(memoryRecord), writeExclusiveRegistrantsOnly)
	secondPath.reserveOut(good, actionRegister, 0, 0, 2)
	registrant.reserveOut(good, actionPreemptAndAbort, writeExclusiveRegistrantsOnly, 2, 2)
	registrant.wantAttentions()
	secondPath.wantAttentions(attentionRegistrationsPreempted)
	registrant.wantWrite(reservationConflict)
	secondPath.wantWrite(reservationConflict)

	holder.reserveOut(good, actionPreempt, exclusiveAccess, 1, 1)
	holder.wantData(readReservationCDB, "00000005 00000010 0000000000000001 00000000 00 03 0000")
}

func TestHowAReservationEnds(t *testing.T) {
	holder, registrant, unregistered := cluster(t, new(memoryRecord), writeExclusiveRegistrantsOnly)
	holder.reserveOut(good, actionRegister, 0, 1, 0)
	registrant.wantAttentions(attentionReservationsReleased)
	unregistered.wantWrite(good)

	holder, registrant, unregistered = cluster(t, new(memoryRecord), writeExclusiveAllRegistrants)
	holder.reserveOut(good, actionRegister, 0, 1, 0)
	unregistered.wantWrite(reservationConflict)
	registrant.reserveOut(good, actionRegister, 0, 2, 0)
	unregistered.wantWrite(good)

	holder, registrant, _ = cluster(t, new(memoryRecord), exclusiveAccessAllRegistrants)
	registrant.reserveOut(good, actionPreempt, writeExclusive, 2, 0)
	holder.wantAttentions(attentionRegistrationsPreempted)
	holder.wantData(readKeysCDB, "00000003 00000008 0000000000000002")

	holder, registrant, unregistered = cluster(t, new(memoryRecord), exclusiveAccess)
	unregistered.ResetUnit()
	unregistered.wantAttentions(attentionReset)
	unregistered.wantWrite(reservationConflict)
	registrant.wantAttentions(attentionReset)
	registrant.reserveOut(good, actionClear, 0, 2, 0)
	holder.wantAttentions(attentionReset, attentionReservationsPreempted)
	unregistered.wantWrite(good)
}

func TestFullStatusNamesEachPort(t *testing.T) {
	_, _, unregistered := cluster(t, new(memoryRecord), writeExclusive)
	unregistered.wantData("5e 03 0000000000 0100", "00000002 00000040"+
		"0000000000000001 00000000 01 01 00000000 0001 00000008 45 00 0004 61000000"+
		"0000000000000002 00000000 00 00 00000000 0001 00000008 45 00 0004 62000000")
}

func TestAChangeThatCannotBeSavedIsNotMade(t *testing.T) {
	record := new(memoryRecord)
	holder, registrant, _ := cluster(t, record, writeExclusive)
	record.err = unix.EIO
	registrant.reserveOut(internalTargetFailure, actionPreemptAndAbort, writeExclusive, 2, 1)
	holder.wantWrite(good)
	registrant.wantWrite(reservationConflict)
}

func TestRegistrationsAreLimited(t *testing.T) {
	u := newUnit(t, thinDisk(t), new(memoryRecord))
	for i := range maxRegistrations {
		connect(t, u, fmt.Sprint(i)).reserveOut(good, actionRegister, 0, 0, 1)
	}
	connect(t, u, "last").reserveOut(insufficientRegistrationResources, actionRegister, 0, 0, 1)
}

func TestReserveLastsUntilReleaseResetOrLossOfTheNexus(t *testing.T) {
	u := newUnit(t, thinDisk(t), new(memoryRecord))
	for _, end := range []func(holder, other *port){
		func(holder, _ *port) { holder.want(good, "57") },
		func(holder, _ *port) { holder.Close() },
		func(_, other *port) { other.ResetUnit(); other.wantAttentions(attentionReset) },
	} {
		holder, other := connect(t, u, "a"), connect(t, u, "b")
		holder.want(good, "16")
		other.want(good, "17")
		other.want(reservationConflict, "56")
		other.want(reservationConflict, readCDB)
		other.reserveOut(reservationConflict, actionRegister, 0, 0, 1)
		other.want(good, "12 00 00 0024")
		end(holder, other)
		other.wantWrite(good)
	}
	p := connect(t, u, "a")
	p.reserveOut(good, actionRegister, 0, 0, 1)
	p.want(reservationConflict, "16")
}

// firstFormat is a record that every later version must read.
const firstFormat = `{"version":1,"generation":7,"aptpl":true,` +
	`"registrations":[{"port":"iqn.a,i,0x00023d000001","key":"18446744073709551615"}],"type":3,` +
	`"holder":"iqn.a,i,0x00023d000001"}`

func TestStoredReservations(t *testing.T) {
	d := thinDisk(t)
	p := connect(t, newUnit(t, d, &memoryRecord{data: []byte(firstFormat)}), "iqn.a,i,0x00023d000001")
	p.wantData(readReservationCDB, "00000007 00000010 ffffffffffffffff 00000000 00 03 0000")
	p.wantWrite(good)
	for stored, want := range map[string]string{
		`{"version":2,"type":"new"}`:               "upgrade",
		firstFormat[:40]:                           "damaged",
		`{"version":1,"type":1,"holder":"nobody"}`: "damaged",
		`{}`: "damaged",
	} {
		if _, err := NewUnit(unitOptions(d, &memoryRecord{data: []byte(stored)})); err == nil ||
			!strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", stored, err, want)
		}
	}
}

// FuzzStoredReservations checks that any record that loads can be reported and preempted.
func FuzzStoredReservations(f *testing.F) {
	d := thinDisk(f)
	f.Add([]byte(firstFormat))
	f.Fuzz(func(t *testing.T, stored []byte) {
		u, err := NewUnit(unitOptions(d, &memoryRecord{data: stored}))
		if err != nil {
			return
		}
		p := connect(t, u, "iqn.a,i,0x00023d000001")
		for action := range 4 {
			p.want(good, fmt.Sprintf("5e %02x 0000000000 ffff", action))
		}
		p.run(unhex(reserveOutCDB(actionRegisterAndIgnore, 0)), reserveOutList(0, 5))
		p.run(unhex(reserveOutCDB(actionPreempt, writeExclusive)), reserveOutList(5, 1))
	})
}

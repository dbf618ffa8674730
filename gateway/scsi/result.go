package scsi

import "encoding/binary"

var be = binary.BigEndian

// Status is a command's status (SAM-5).
type Status uint8

const (
	statusGood                Status = 0x00
	statusCheckCondition      Status = 0x02
	statusBusy                Status = 0x08
	statusReservationConflict Status = 0x18
	statusTaskAborted         Status = 0x40
)

type senseKey uint8

const (
	keyMediumError    senseKey = 0x3
	keyHardwareError  senseKey = 0x4
	keyIllegalRequest senseKey = 0x5
	keyUnitAttention  senseKey = 0x6
	keyDataProtect    senseKey = 0x7
	keyAbortedCommand senseKey = 0xb
	keyMiscompare     senseKey = 0xe
)

// Result is a status and its sense data. The zero value is GOOD.
type Result struct {
	Status Status

	key            senseKey
	asc, ascq      uint8
	specific       [3]byte // The SENSE KEY SPECIFIC field.
	hasInformation bool
	information    uint32
}

// The results that the transport returns without consulting the unit.
var (
	// Busy asks the initiator to send the command again.
	Busy = Result{Status: statusBusy}
	// DataOutOfOrder is the "protocol service CRC error" of RFC 7143, 11.4.7.2.
	DataOutOfOrder = check(keyAbortedCommand, 0x47, 0x05)
)

var (
	good                = Result{}
	reservationConflict = Result{Status: statusReservationConflict}
	taskAborted         = Result{Status: statusTaskAborted}

	writeError            = check(keyMediumError, 0x0c, 0x00)
	unrecoveredReadError  = check(keyMediumError, 0x11, 0x00)
	logicalUnitFailure    = check(keyHardwareError, 0x3e, 0x01)
	internalTargetFailure = check(keyHardwareError, 0x44, 0x00)

	invalidFieldInCommandIU           = check(keyIllegalRequest, 0x0e, 0x03)
	parameterListLengthError          = check(keyIllegalRequest, 0x1a, 0x00)
	invalidCommandOperationCode       = check(keyIllegalRequest, 0x20, 0x00)
	lbaOutOfRange                     = check(keyIllegalRequest, 0x21, 0x00)
	logicalUnitNotSupported           = check(keyIllegalRequest, 0x25, 0x00)
	invalidReleaseOfReservation       = check(keyIllegalRequest, 0x26, 0x04)
	savingParametersNotSupported      = check(keyIllegalRequest, 0x39, 0x00)
	insufficientRegistrationResources = check(keyIllegalRequest, 0x55, 0x04)

	writeProtected         = check(keyDataProtect, 0x27, 0x00)
	softwareWriteProtected = check(keyDataProtect, 0x27, 0x02)
	spaceAllocationFailed  = check(keyDataProtect, 0x27, 0x07)
)

func check(key senseKey, asc, ascq uint8) Result {
	return Result{Status: statusCheckCondition, key: key, asc: asc, ascq: ascq}
}

// The flags of a field pointer.
const (
	senseKeySpecificValid = 0x80
	fieldIsInCDB          = 0x40
)

func invalidFieldInCDB(index int) Result {
	r := check(keyIllegalRequest, 0x24, 0x00)
	r.specific = [3]byte{senseKeySpecificValid | fieldIsInCDB, 0, byte(index)}
	return r
}

func invalidFieldInParameterList(index int) Result {
	r := check(keyIllegalRequest, 0x26, 0x00)
	r.specific = [3]byte{senseKeySpecificValid, byte(index >> 8), byte(index)}
	return r
}

// miscompare names the first byte that differs, counted from the start of the Data-Out buffer.
func miscompare(offset int) Result {
	r := check(keyMiscompare, 0x1d, 0x00)
	r.hasInformation, r.information = true, uint32(offset)
	return r
}

// Good reports whether the command has succeeded so far.
func (r Result) Good() bool { return r.Status == statusGood }

// Fault reports whether the failure was caused by the storage, and not by an invalid or refused command.
func (r Result) Fault() bool {
	return r.key == keyMediumError || r.key == keyHardwareError || r == spaceAllocationFailed
}

// MaxSenseBytes is the most that [Nexus.AppendSense] appends.
const MaxSenseBytes = 28

// AppendSense appends the result's sense data, if it has any, in the format that the unit is set to.
func (n *Nexus) AppendSense(dst []byte, r Result) []byte {
	if r.Status != statusCheckCondition {
		return dst
	}
	return r.appendSense(dst, n.unit.mode(modeDSense))
}

// appendSense follows SPC-4, 4.5.
func (r Result) appendSense(dst []byte, descriptorFormat bool) []byte {
	if !descriptorFormat {
		fixed := [18]byte{0: 0x70, 2: byte(r.key), 7: 10, 12: r.asc, 13: r.ascq}
		if r.hasInformation {
			fixed[0] |= 0x80
			be.PutUint32(fixed[3:], r.information)
		}
		copy(fixed[15:], r.specific[:])
		return append(dst, fixed[:]...)
	}
	start := len(dst)
	dst = append(dst, 0x72, byte(r.key), r.asc, r.ascq, 0, 0, 0, 0)
	if r.hasInformation {
		dst = be.AppendUint64(append(dst, 0x00, 0x0a, 0x80, 0), uint64(r.information))
	}
	if r.specific[0] != 0 {
		dst = append(dst, 0x02, 0x06, 0, 0, r.specific[0], r.specific[1], r.specific[2], 0)
	}
	dst[start+7] = byte(len(dst) - start - 8)
	return dst
}

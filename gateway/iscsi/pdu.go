package iscsi

import (
	"encoding/binary"
	"hash/crc32"
)

var be = binary.BigEndian

type opcode uint8

// The opcodes of RFC 7143, 11.2.1.2.
const (
	opNOPOut         opcode = 0x00
	opSCSICommand    opcode = 0x01
	opTaskManagement opcode = 0x02
	opLogin          opcode = 0x03
	opText           opcode = 0x04
	opDataOut        opcode = 0x05
	opLogout         opcode = 0x06

	opNOPIn                  opcode = 0x20
	opSCSIResponse           opcode = 0x21
	opTaskManagementResponse opcode = 0x22
	opLoginResponse          opcode = 0x23
	opTextResponse           opcode = 0x24
	opDataIn                 opcode = 0x25
	opLogoutResponse         opcode = 0x26
	opR2T                    opcode = 0x31
	opReject                 opcode = 0x3f
)

// The flags of byte 1.
const (
	flagFinal     = 0x80
	flagTransit   = 0x80 // Login.
	flagContinue  = 0x40 // Login and text.
	flagRead      = 0x40 // SCSI command.
	flagWrite     = 0x20
	flagOverflow  = 0x04 // SCSI response and Data-In.
	flagUnderflow = 0x02
	flagStatus    = 0x01 // Data-In.
)

const (
	headerBytes = 48
	digestBytes = 4
	// maxSegmentBytes is our MaxRecvDataSegmentLength, and the most that we send in one PDU.
	maxSegmentBytes = 256 << 10
	// defaultSegmentBytes is each side's MaxRecvDataSegmentLength until it has declared another.
	defaultSegmentBytes = 8192

	reservedTag = 0xffffffff
)

// header is a basic header segment. Where PDUs use the same bytes for different fields, each has a method.
type header [headerBytes]byte

// pdu is a received PDU. It points into the connection's input buffer, and is valid until the next PDU is read.
type pdu struct {
	*header
	data []byte
}

func newHeader(op opcode, flags byte, initiatorTaskTag uint32) header {
	h := header{byte(op), flags}
	be.PutUint32(h[16:], initiatorTaskTag)
	return h
}

func (h *header) Opcode() opcode            { return opcode(h[0] & 0x3f) }
func (h *header) Immediate() bool           { return h[0]&0x40 != 0 }
func (h *header) has(flag byte) bool        { return h[1]&flag != 0 }
func (h *header) TotalAHSLength() int       { return int(h[4]) * 4 }
func (h *header) DataSegmentLength() int    { return int(be.Uint32(h[4:]) & 0xffffff) }
func (h *header) LUN() uint64               { return be.Uint64(h[8:]) }
func (h *header) InitiatorTaskTag() uint32  { return be.Uint32(h[16:]) }
func (h *header) TargetTransferTag() uint32 { return be.Uint32(h[20:]) }
func (h *header) CmdSN() uint32             { return be.Uint32(h[24:]) }

// SCSI command and Data-Out.

func (h *header) ATTR() byte                      { return h[1] & 0x07 }
func (h *header) ExpectedDataTransferLength() int { return int(be.Uint32(h[20:])) }
func (h *header) CDB() [16]byte                   { return [16]byte(h[32:]) }
func (h *header) DataSN() uint32                  { return be.Uint32(h[36:]) }
func (h *header) BufferOffset() int               { return int(be.Uint32(h[40:])) }

// Task management and logout.

func (h *header) Function() byte            { return h[1] & 0x7f }
func (h *header) ReferencedTaskTag() uint32 { return be.Uint32(h[20:]) }
func (h *header) RefCmdSN() uint32          { return be.Uint32(h[32:]) }
func (h *header) ReasonCode() byte          { return h[1] & 0x7f }

// Login.

func (h *header) CSG() stage       { return stage(h[1] >> 2 & 3) }
func (h *header) NSG() stage       { return stage(h[1] & 3) }
func (h *header) VersionMin() byte { return h[3] }
func (h *header) ISID() [6]byte    { return [6]byte(h[8:]) }
func (h *header) TSIH() uint16     { return be.Uint16(h[14:]) }
func (h *header) CID() uint16      { return be.Uint16(h[20:]) }

// The fields of the PDUs that the target sends.

func (h *header) setFlags(flags byte)             { h[1] |= flags }
func (h *header) setResponse(code byte)           { h[2] = code }
func (h *header) setStatus(status byte)           { h[3] = status }
func (h *header) setDataSegmentLength(length int) { be.PutUint32(h[4:], uint32(length)) }
func (h *header) setLUN(lun uint64)               { be.PutUint64(h[8:], lun) }
func (h *header) setISID(isid [6]byte)            { copy(h[8:], isid[:]) }
func (h *header) setTSIH(tsih uint16)             { be.PutUint16(h[14:], tsih) }
func (h *header) setTargetTransferTag(tag uint32) { be.PutUint32(h[20:], tag) }
func (h *header) setStatSN(sn uint32)             { be.PutUint32(h[24:], sn) }
func (h *header) setExpCmdSN(sn uint32)           { be.PutUint32(h[28:], sn) }
func (h *header) setMaxCmdSN(sn uint32)           { be.PutUint32(h[32:], sn) }
func (h *header) setLoginStatus(s loginStatus)    { be.PutUint16(h[36:], uint16(s)) }
func (h *header) setDataSN(sn uint32)             { be.PutUint32(h[36:], sn) } // Also R2TSN and ExpDataSN.
func (h *header) setBufferOffset(offset int)      { be.PutUint32(h[40:], uint32(offset)) }
func (h *header) setResidualCount(bytes int)      { be.PutUint32(h[44:], uint32(bytes)) }
func (h *header) setDesiredLength(bytes int)      { be.PutUint32(h[44:], uint32(bytes)) }

// precedes compares sequence numbers, which wrap around (RFC 1982).
func precedes(a, b uint32) bool { return int32(a-b) < 0 }

func padded(length int) int { return (length + 3) &^ 3 }

// digests says which digests a connection's PDUs carry.
type digests struct{ header, data bool }

// headerLength returns the length on the wire of a header, including its digest.
func (d digests) headerLength(bytes int) int {
	if d.header {
		return bytes + digestBytes
	}
	return bytes
}

// dataLength returns the length on the wire of a data segment, including its padding and digest.
func (d digests) dataLength(bytes int) int {
	if d.data && bytes > 0 {
		return padded(bytes) + digestBytes
	}
	return padded(bytes)
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// putDigest fills the last four bytes of a segment with the digest of the rest.
func putDigest(segment []byte) {
	end := len(segment) - digestBytes
	binary.LittleEndian.PutUint32(segment[end:], crc32.Checksum(segment[:end], castagnoli))
}

// hasValidDigest reports whether a segment ends with the digest of the rest.
func hasValidDigest(segment []byte) bool {
	end := len(segment) - digestBytes
	return binary.LittleEndian.Uint32(segment[end:]) == crc32.Checksum(segment[:end], castagnoli)
}

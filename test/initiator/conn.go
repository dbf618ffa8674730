// Package initiator is a small iSCSI initiator for tests. It shares no code with the target.
//
// A [Session] is for one goroutine at a time. It answers the target's pings only while it waits for a reply, so the
// target closes a session that stays idle for long. A [Conn] sends and receives single PDUs, valid or not.
package initiator

import (
	"bufio"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"net"
	"time"
)

var be = binary.BigEndian

// ioTimeout bounds each send and each receive.
const ioTimeout = time.Minute

// The opcodes of RFC 7143.
const (
	OpNOPOut         = 0x00
	OpCommand        = 0x01
	OpTaskManagement = 0x02
	OpLogin          = 0x03
	OpText           = 0x04
	OpDataOut        = 0x05
	OpLogout         = 0x06

	OpNOPIn                  = 0x20
	OpResponse               = 0x21
	OpTaskManagementResponse = 0x22
	OpLoginResponse          = 0x23
	OpTextResponse           = 0x24
	OpDataIn                 = 0x25
	OpLogoutResponse         = 0x26
	OpR2T                    = 0x31
	OpReject                 = 0x3f

	Immediate = 0x40 // Added to an opcode.
)

// Flags of byte 1, and the reserved tag, which means "no task".
const (
	Final    = 0x80
	Continue = 0x40
	NoTag    = 0xffffffff
)

// Field is the offset of a field of four bytes in a header.
type Field int

// The fields.
const (
	TaskTag           Field = 16
	TransferTag       Field = 20
	ExpectedLength    Field = 20
	ReferencedTaskTag Field = 20
	CmdSN             Field = 24
	StatSN            Field = 24
	ExpStatSN         Field = 28
	ExpCmdSN          Field = 28
	MaxCmdSN          Field = 32
	RefCmdSN          Field = 32
	DataSN            Field = 36
	BufferOffset      Field = 40
	DesiredLength     Field = 44
	ResidualCount     Field = 44
)

// PDU is a header and its data segment.
type PDU struct {
	Header [48]byte
	Data   []byte
}

// Opcode returns the opcode without Immediate.
func (p PDU) Opcode() byte { return p.Header[0] &^ Immediate }

// Get reads a field.
func (p PDU) Get(field Field) uint32 { return be.Uint32(p.Header[field:]) }

// With returns the PDU with one field changed.
func (p PDU) With(field Field, value uint32) PDU {
	be.PutUint32(p.Header[field:], value)
	return p
}

// Conn carries PDUs.
type Conn struct {
	net.Conn
	HeaderDigest, DataDigest bool

	reader *bufio.Reader
}

// Dial connects to HOST:PORT, and sends nothing.
func Dial(address string) (*Conn, error) {
	conn, err := net.DialTimeout("tcp", address, ioTimeout)
	if err != nil {
		return nil, err
	}
	return &Conn{Conn: conn, reader: bufio.NewReader(conn)}, nil
}

func digest(segment []byte) uint32 { return crc32.Checksum(segment, crc32.MakeTable(crc32.Castagnoli)) }

// Encode returns a PDU as it goes on the wire.
func (c *Conn) Encode(p PDU) []byte {
	wire := append(make([]byte, 0, len(p.Header)+len(p.Data)+12), p.Header[:]...)
	be.PutUint32(wire[4:], uint32(len(p.Data)))
	if c.HeaderDigest {
		wire = binary.LittleEndian.AppendUint32(wire, digest(wire))
	}
	start := len(wire)
	wire = append(append(wire, p.Data...), make([]byte, -len(p.Data)&3)...)
	if c.DataDigest && len(p.Data) > 0 {
		wire = binary.LittleEndian.AppendUint32(wire, digest(wire[start:]))
	}
	return wire
}

// Send sends PDUs in one write.
func (c *Conn) Send(pdus ...PDU) error {
	var wire net.Buffers
	for _, p := range pdus {
		wire = append(wire, c.Encode(p))
	}
	if err := c.SetWriteDeadline(time.Now().Add(ioTimeout)); err != nil {
		return err
	}
	_, err := wire.WriteTo(c.Conn)
	return err
}

// Receive returns the next PDU.
func (c *Conn) Receive() (p PDU, err error) {
	if err := c.SetReadDeadline(time.Now().Add(ioTimeout)); err != nil {
		return p, err
	}
	if err := c.readSegment(p.Header[:], c.HeaderDigest); err != nil {
		return p, err
	}
	length := int(be.Uint32(p.Header[4:]) & 0xffffff)
	p.Data = make([]byte, length+-length&3)
	err = c.readSegment(p.Data, c.DataDigest && length > 0)
	p.Data = p.Data[:length]
	return p, err
}

func (c *Conn) readSegment(segment []byte, hasDigest bool) error {
	if _, err := io.ReadFull(c.reader, segment); err != nil || !hasDigest {
		return err
	}
	var sent [4]byte
	if _, err := io.ReadFull(c.reader, sent[:]); err != nil {
		return err
	}
	if binary.LittleEndian.Uint32(sent[:]) != digest(segment) {
		return errors.New("the target sent a wrong digest")
	}
	return nil
}

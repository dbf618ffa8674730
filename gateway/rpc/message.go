package rpc

import (
	"encoding/binary"

	"stowage.dev/stowage/gateway/wire"
)

// MaxRecordBytes bounds a call or a reply: a payload of 1 MiB, and space for what surrounds it.
const MaxRecordBytes = 1<<20 + 16<<10

// The constants of RFC 5531, sections 9 and 11, and appendix A.
const (
	rpcVersion = 2

	msgCall  = 0
	msgReply = 1

	msgAccepted = 0
	msgDenied   = 1

	rpcMismatch = 0
	authError   = 1

	maxAuthBytes        = 400
	maxMachineNameBytes = 255
	maxGroups           = 16

	markBytes    = 4
	lastFragment = 1 << 31
)

// ReplyHeaderBytes is the size of an accepted reply before its results, without the record mark.
const ReplyHeaderBytes = 24

// AcceptStat says why a call was not carried out.
type AcceptStat uint32

// The values of accept_stat.
const (
	success      AcceptStat = 0
	progUnavail  AcceptStat = 1
	progMismatch AcceptStat = 2
	ProcUnavail  AcceptStat = 3
	GarbageArgs  AcceptStat = 4
	SystemErr    AcceptStat = 5
)

// authStat says why a caller was refused.
type authStat uint32

// The values of auth_stat.
const (
	authOK      authStat = 0
	authBadCred authStat = 1
	authBadVerf authStat = 3
)

// Flavor is a kind of credential.
type Flavor uint32

// The flavors that are served.
const (
	AuthNone Flavor = 0
	AuthSys  Flavor = 1
)

// Nobody is the user and the group of a caller with AUTH_NONE.
const Nobody = 65534

// Cred is who a caller says it is. It holds no pointer, so it can be kept and compared.
type Cred struct {
	Flavor   Flavor
	UID, GID uint32

	groups     [maxGroups]uint32
	groupCount int
}

// Groups returns the caller's further groups.
func (c *Cred) Groups() []uint32 { return c.groups[:c.groupCount] }

// ReadAuthSys decodes authsys_parms, and returns its machine name, which points into the input.
func (c *Cred) ReadAuthSys(r *Reader) (machine []byte) {
	r.Uint32() // stamp
	machine = r.Opaque(maxMachineNameBytes)
	*c = Cred{Flavor: AuthSys, UID: r.Uint32(), GID: r.Uint32(), groupCount: r.Count(maxGroups)}
	for i := range c.groupCount {
		c.groups[i] = r.Uint32()
	}
	return machine
}

// write encodes the credential as an opaque_auth.
func (c *Cred) write(w *Writer) {
	w.Uint32(uint32(c.Flavor))
	size := w.Placeholder()
	if c.Flavor != AuthSys {
		return
	}
	w.Uint32(0) // stamp
	w.String("stowage")
	w.Uint32(c.UID)
	w.Uint32(c.GID)
	w.Uint32(uint32(c.groupCount))
	for _, group := range c.Groups() {
		w.Uint32(group)
	}
	w.SetUint32(size, uint32(w.Len()-size-4))
}

// Procedure names what a call asks for.
type Procedure struct {
	Program, Version, Proc uint32
}

// WriteCall encodes the header of a call.
func WriteCall(w *Writer, xid uint32, procedure Procedure, cred *Cred) {
	w.Uint32(xid)
	w.Uint32(msgCall)
	w.Uint32(rpcVersion)
	w.Uint32(procedure.Program)
	w.Uint32(procedure.Version)
	w.Uint32(procedure.Proc)
	cred.write(w)
	writeNoVerifier(w)
}

func writeNoVerifier(w *Writer) {
	w.Uint32(uint32(AuthNone))
	w.Uint32(0)
}

// beginRecord returns a pooled writer that starts with space for a record mark.
func beginRecord() Writer {
	pooled := wire.Get(markBytes)
	return Writer{data: pooled.B, pooled: pooled}
}

// endRecord marks what was written as one record, and gives up its buffer.
func (w *Writer) endRecord() *wire.Buffer {
	record := w.pooled
	record.B = w.data
	binary.BigEndian.PutUint32(record.B, lastFragment|uint32(len(w.data)-markBytes))
	*w = Writer{}
	return record
}

package nfs3

import (
	"math"
	"time"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/gateway/rpc"
	"stowage.dev/stowage/store/tree"
)

// maxTransferBytes bounds a READ, a WRITE and a page of a directory.
const maxTransferBytes = 1 << 20

// The values of time_how.
const (
	dontChange = iota
	setToServerTime
	setToClientTime
)

// arguments holds those of any procedure. Each is checked here, since go-nfs trusts any length.
type arguments struct {
	file, other           tree.Handle
	fileToken, otherToken []byte // See [access.ParseHandle].
	name, otherName       string
	inDirectory           bool   // The call needs a directory, where others need a file.
	fault                 status // What is wrong with arguments that are well formed.

	attrs        tree.Changes
	target       string
	how          tree.CreateMode
	verifier     [8]byte
	kind         tree.Type
	major, minor uint32
	mask         uint32
	offset       uint64 // Or a cookie.
	count        int
	stable       tree.Stability
	data         []byte
}

func noArgs(*request) {}

func nameArgs(r *request) { r.name, r.inDirectory = r.readText(tree.MaxNameBytes), true }

func secondNameArgs(r *request) {
	r.other, r.otherToken = r.readHandle()
	r.inDirectory = true
	r.otherName = r.readText(tree.MaxNameBytes)
	if r.fault == nfsOK && r.other.Volume() != r.file.Volume() {
		r.fault = errXDev
	}
}

func renameArgs(r *request) {
	nameArgs(r)
	secondNameArgs(r)
}

func mkdirArgs(r *request) {
	nameArgs(r)
	r.readSattr()
}

func symlinkArgs(r *request) {
	mkdirArgs(r)
	r.target = r.readText(tree.MaxSymlinkBytes)
}

func createArgs(r *request) {
	nameArgs(r)
	switch how := r.in.Uint32(); how {
	case uint32(tree.Unchecked), uint32(tree.Guarded):
		r.how = tree.CreateMode(how)
		r.readSattr()
	case uint32(tree.Exclusive):
		r.how = tree.Exclusive
		copy(r.verifier[:], r.in.Fixed(len(r.verifier)))
	default:
		r.in.Fail()
	}
}

func mknodArgs(r *request) {
	nameArgs(r)
	switch r.kind = tree.Type(min(r.in.Uint32(), math.MaxUint8)); r.kind {
	case tree.CharDevice, tree.BlockDevice:
		r.readSattr()
		r.major, r.minor = r.in.Uint32(), r.in.Uint32()
	case tree.Socket, tree.FIFO:
		r.readSattr()
	default:
		r.fault = errBadType
	}
}

func setattrArgs(r *request) {
	r.readSattr()
	if r.in.Bool() {
		ctime := r.readTime()
		r.attrs.IfCtime = &ctime
	}
}

func accessArgs(r *request) { r.mask = r.in.Uint32() }

func rangeArgs(r *request) { r.offset, r.count = r.in.Uint64(), r.readCount() }

func writeArgs(r *request) {
	rangeArgs(r)
	stable := r.in.Uint32()
	r.stable, r.data = tree.Stability(stable), r.in.Opaque(rpc.MaxRecordBytes)
	switch {
	case stable > uint32(tree.FileSync) || len(r.data) < r.count:
		r.in.Fail()
	case r.offset > math.MaxInt64-uint64(r.count):
		r.fault = errFBig
	}
}

func readdirArgs(r *request) {
	r.offset, r.inDirectory = r.in.Uint64(), true
	r.in.Uint64() // cookieverf: cookies never expire.
	if r.call.Proc == procReaddirplus {
		r.in.Uint32() // dircount is only a hint.
	}
	r.count = r.readCount()
}

func (r *request) readCount() int { return int(min(r.in.Uint32(), maxTransferBytes)) }

func (r *request) readHandle() (handle tree.Handle, token []byte) {
	handle, token, err := access.ParseHandle(r.in.Opaque(tree.MaxHandleBytes))
	if err != nil {
		r.fault = errBadHandle
	}
	return handle, token
}

func (r *request) readText(limit int) string {
	text := r.in.Opaque(rpc.MaxRecordBytes)
	if len(text) > limit {
		r.fault = errNameTooLong
		return ""
	}
	return string(text)
}

func (r *request) readSattr() {
	a := &r.attrs
	if r.given(tree.SetMode) {
		a.Mode = r.in.Uint32() & 0o7777
	}
	if r.given(tree.SetUID) {
		a.UID = r.in.Uint32()
	}
	if r.given(tree.SetGID) {
		a.GID = r.in.Uint32()
	}
	if r.given(tree.SetSize) {
		if a.SizeBytes = int64(r.in.Uint64()); a.SizeBytes < 0 {
			r.fault = errFBig
		}
	}
	a.Atime = r.readSetTime(tree.SetAtime, tree.SetAtimeNow)
	a.Mtime = r.readSetTime(tree.SetMtime, tree.SetMtimeNow)
}

func (r *request) given(field tree.Field) bool {
	given := r.in.Bool()
	if given {
		r.attrs.Fields |= field
	}
	return given
}

func (r *request) readSetTime(given, now tree.Field) time.Time {
	switch r.in.Uint32() {
	case dontChange:
	case setToServerTime:
		r.attrs.Fields |= now
	case setToClientTime:
		r.attrs.Fields |= given
		return r.readTime()
	default:
		r.in.Fail()
	}
	return time.Time{}
}

func (r *request) readTime() time.Time {
	seconds, nanoseconds := r.in.Uint32(), r.in.Uint32()
	if nanoseconds >= uint32(time.Second) {
		r.fault = errInval
	}
	return time.Unix(int64(seconds), int64(nanoseconds))
}

package tree

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"hash"
	"math"
	"sync"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store"
)

// issuer makes the handles of a [fileSet], and recognises them. It does not change once the set is open.
type issuer struct {
	volumeID store.ID
	snapshot *ServedSnapshot // Nil for the volume's own files.
	signer   *signer
	location *rootLocation
	root     Handle
	byInode  bool // The handles are for the inode index, and not the kernel's.
}

// issued reports whether h is a genuine handle of a file in snapshot, or in the volume if that is nil.
func (i *issuer) issued(h Handle, snapshot *ServedSnapshot) bool {
	if h.kind() == kindRoot {
		return h == i.root
	}
	signed := i.signer.sign(h, snapshot)
	return h.Volume() == i.volumeID && hmac.Equal(signed.bytes[:], h.bytes[:])
}

func (i *issuer) newHandle(kind, kernelType byte, body []byte) Handle {
	h := RootHandle(i.volumeID)
	h.bytes[kindAt], h.bytes[typeAt], h.bytes[lengthAt] = kind, kernelType, byte(len(body))
	copy(h.bytes[bodyAt:], body)
	if i.snapshot != nil {
		h.bytes[versionAt] = snapshotHandleVersion
	}
	return i.signer.sign(h, i.snapshot)
}

// identify describes the file behind fd in st, and returns its handle.
func (i *issuer) identify(fd int, st *unix.Statx_t) (Handle, error) {
	switch err := statRealMode(fd, st); {
	case err != nil:
		return Handle{}, err
	case i.location.onOtherMount(st):
		return Handle{}, errMount
	case i.location.isRoot(st):
		return i.root, nil
	case i.byInode:
		body := inodeBody(fd, st)
		return i.newHandle(kindInode, 0, body[:]), nil
	}
	kernel, mountID, err := unix.NameToHandleAt(fd, "", unix.AT_EMPTY_PATH)
	switch {
	case err != nil:
		return Handle{}, err
	case uint64(mountID) != i.location.mountID:
		return Handle{}, errMount
	case !fitsHandle(kernel):
		return Handle{}, unix.EOVERFLOW
	}
	return i.newHandle(kindKernel, byte(kernel.Type()), kernel.Bytes()), nil
}

func fitsHandle(kernel unix.FileHandle) bool {
	return kernel.Size() <= maxBodyBytes && uint32(kernel.Type()) <= math.MaxUint8
}

// inodeBodyBytes is the length of an inode handle's body: the inode number and a fingerprint.
const inodeBodyBytes = 16

// inodeBody returns a file's inode number and a fingerprint that distinguishes it from earlier files with the same
// number. The fingerprint is a hash of the kernel's handle, which contains a generation and takes no privilege to
// obtain. If the filesystem has no handles, it is the birth time.
func inodeBody(fd int, st *unix.Statx_t) (body [inodeBodyBytes]byte) {
	binary.BigEndian.PutUint64(body[:], st.Ino)
	if kernel, _, err := unix.NameToHandleAt(fd, "", unix.AT_EMPTY_PATH); err == nil {
		sum := sha256.Sum256(kernel.Bytes())
		copy(body[8:], sum[:])
	} else if st.Mask&unix.STATX_BTIME != 0 {
		binary.BigEndian.PutUint64(body[8:], uint64(timeOf(st.Btime).UnixNano()))
	}
	return body
}

// signer computes the MACs of handles. Without them a client could forge a kernel handle, which can open any file on
// the pool's filesystem.
type signer struct {
	states sync.Pool
}

type signerState struct {
	mac    hash.Hash
	handle Handle
	sum    [sha256.Size]byte
}

// newSigner derives a key that is tied to one root directory. A restore replaces that directory, and so invalidates
// every older handle.
func newSigner(volumeKey, rootIdentity []byte) *signer {
	derive := hmac.New(sha256.New, volumeKey)
	derive.Write(rootIdentity)
	key := derive.Sum(nil)
	return &signer{states: sync.Pool{New: func() any { return &signerState{mac: hmac.New(sha256.New, key)} }}}
}

// sign returns h with its MAC filled in. snapshot is the one that holds the file, or nil.
func (s *signer) sign(h Handle, snapshot *ServedSnapshot) Handle {
	state := s.states.Get().(*signerState)
	defer s.states.Put(state)
	state.handle = h
	state.mac.Reset()
	state.mac.Write(state.handle.bytes[:h.macAt()])
	var tag []byte
	if snapshot != nil {
		state.mac.Write(snapshot.ID[:])
		tag = snapshot.ID[:tagBytes]
	}
	copy(h.bytes[h.macAt():], state.mac.Sum(state.sum[:0])[:macBytes])
	copy(h.bytes[h.macAt():], tag)
	return h
}

package tree

import (
	"fmt"
	"math"
	"runtime"
	"slices"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Nobody is the user and group that a squashed root becomes.
const Nobody = 65534

// Caller is the user on whose behalf a call is made. The tree does not keep Groups.
type Caller struct {
	UID, GID uint32
	Groups   []uint32
}

// Squashed returns the caller with root's user and group replaced by [Nobody].
func (c Caller) Squashed() Caller {
	squash := func(id uint32) uint32 {
		if id == 0 {
			return Nobody
		}
		return id
	}
	c.UID, c.GID = squash(c.UID), squash(c.GID)
	if slices.Contains(c.Groups, 0) {
		c.Groups = slices.Clone(c.Groups)
		for i, group := range c.Groups {
			c.Groups[i] = squash(group)
		}
	}
	return c
}

// Privileged reports whether the process can act as its callers. If not, every caller acts as the
// server's own user, who then owns all files.
func Privileged() bool { return server().privileged }

// capabilities is the kernel's form of a thread's capability sets. All those named here are in word 0.
type capabilities [2]unix.CapUserData

const (
	capsToImpersonate = 1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID | 1<<unix.CAP_CHOWN |
		1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER
	capPassQuotas = 1 << unix.CAP_SYS_RESOURCE
	capKeepSetID  = 1 << unix.CAP_FSETID
)

// identity is the process's own, which every thread has between calls.
type identity struct {
	Caller
	caps       capabilities
	privileged bool
}

var server = sync.OnceValue(func() *identity {
	self := &identity{Caller: Caller{UID: uint32(unix.Geteuid()), GID: uint32(unix.Getegid())}}
	groups, groupsErr := unix.Getgroups()
	for _, group := range groups {
		self.Groups = append(self.Groups, uint32(group))
	}
	capsErr := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &self.caps[0])
	if groupsErr != nil || capsErr != nil {
		panic(fmt.Sprintf("the process can't read its own identity: %v, %v", groupsErr, capsErr))
	}
	self.privileged = self.caps[0].Effective&capsToImpersonate == capsToImpersonate
	return self
})

// acting returns the user that the kernel takes the caller for.
func (c Caller) acting() Caller {
	if self := server(); !self.privileged {
		return self.Caller
	}
	return c
}

// run makes system calls as the caller. They change this thread alone, so do must not start goroutines,
// and should make no call but those that the caller must be allowed.
func (c Caller) run(do func() error) error {
	self := server()
	if !self.privileged || c.UID == 0 && self.UID == 0 && c.GID == self.GID {
		return withoutCaps(capPassQuotas, do)
	}
	caps := self.caps
	if c.UID == 0 {
		caps[0].Effective &^= capPassQuotas
	} else {
		caps[0].Effective, caps[1].Effective = 0, 0
	}
	runtime.LockOSThread()
	defer func() {
		// The capabilities come first, to allow the rest. A change of fsuid then alters those that concern
		// files, unless it is back to a root that had them all.
		intact := self.UID == 0 && self.caps[0].Effective == self.caps[0].Permitted && self.caps[1].Effective == self.caps[1].Permitted
		mustRestore(setCaps(&self.caps) && setIDs(self.Caller) && (intact || setCaps(&self.caps)))
	}()
	if !setIDs(c) || !setCaps(&caps) {
		return unix.EACCES
	}
	return do()
}

// withoutCaps makes system calls without some capabilities. It costs nothing if the process lacks them.
func withoutCaps(dropped uint32, do func() error) error {
	self := server()
	if self.caps[0].Effective&dropped == 0 {
		return do()
	}
	caps := self.caps
	caps[0].Effective &^= dropped
	runtime.LockOSThread()
	defer func() { mustRestore(setCaps(&self.caps)) }()
	if !setCaps(&caps) {
		return unix.EACCES
	}
	return do()
}

// mustRestore hands the thread back to the runtime, which must never get one with a caller's identity.
func mustRestore(restored bool) {
	if !restored {
		panic("a thread can't take the server's identity back")
	}
	runtime.UnlockOSThread()
}

func setCaps(caps *capabilities) bool {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	_, _, errno := unix.RawSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(caps)), 0)
	return errno == 0
}

// setIDs uses raw calls because the library's change every thread.
func setIDs(c Caller) bool {
	groups := unsafe.Pointer(unsafe.SliceData(c.Groups))
	_, _, errno := unix.RawSyscall(unix.SYS_SETGROUPS, uintptr(len(c.Groups)), uintptr(groups), 0)
	return errno == 0 && setFilesystemID(unix.SYS_SETFSGID, c.GID) && setFilesystemID(unix.SYS_SETFSUID, c.UID)
}

// setFilesystemID calls twice, because the call reports no failure: it returns the ID that was in force.
// With an ID that is not valid it does nothing else, and costs little.
func setFilesystemID(call uintptr, id uint32) bool {
	_, _ = unix.RawSyscallNoError(call, uintptr(id), 0, 0)
	inForce, _ := unix.RawSyscallNoError(call, math.MaxUint32, 0, 0)
	return uint32(inForce) == id
}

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

// Caller is the user on whose behalf a call is made. The tree does not retain the Groups slice.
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

// Privileged reports whether the process can impersonate its callers. If it can't, every caller acts as the server's
// own user, who then owns all files.
func Privileged() bool { return server().privileged }

// capabilities is the kernel's representation of a thread's capability sets. Every capability that this package uses is
// in word 0.
type capabilities [2]unix.CapUserData

const (
	capsToImpersonate = 1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID | 1<<unix.CAP_CHOWN |
		1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER
	capBypassQuotas = 1 << unix.CAP_SYS_RESOURCE
	capKeepSetID    = 1 << unix.CAP_FSETID
)

// identity holds the process's own credentials, which every thread has between calls.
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

// acting returns the user as whom the caller's system calls really run.
func (c Caller) acting() Caller {
	if self := server(); !self.privileged {
		return self.Caller
	}
	return c
}

// run calls do with the caller's credentials. Only the current thread is switched, so do must not start goroutines. It
// should make only the system calls whose permissions are to be checked against the caller.
func (c Caller) run(do func() error) error {
	self := server()
	if !self.privileged || c.UID == 0 && self.UID == 0 && c.GID == self.GID {
		return withoutCaps(capBypassQuotas, do)
	}
	caps := self.caps
	if c.UID == 0 {
		caps[0].Effective &^= capBypassQuotas
	} else {
		caps[0].Effective, caps[1].Effective = 0, 0
	}
	runtime.LockOSThread()
	defer func() {
		// Restore the capabilities first, because restoring the IDs needs them. Changing the fsuid then alters the
		// capabilities that concern files, so set them again, unless the server is root with all that it is permitted.
		intact := self.UID == 0 && self.caps[0].Effective == self.caps[0].Permitted &&
			self.caps[1].Effective == self.caps[1].Permitted
		mustRestore(setCaps(&self.caps) && setIDs(self.Caller) && (intact || setCaps(&self.caps)))
	}()
	if !setIDs(c) || !setCaps(&caps) {
		return unix.EACCES
	}
	return do()
}

// withoutCaps calls do with some capabilities dropped. It costs nothing if the process lacks them anyway.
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

// mustRestore unlocks the thread from its goroutine. It panics if the server's credentials were not restored, because
// the runtime must never reuse a thread that has a caller's identity.
func mustRestore(restored bool) {
	if !restored {
		panic("a thread could not restore the server's credentials")
	}
	runtime.UnlockOSThread()
}

func setCaps(caps *capabilities) bool {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	_, _, errno := unix.RawSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(caps)), 0)
	return errno == 0
}

// setIDs sets the current thread's groups, fsgid and fsuid. It uses raw system calls, because the library's functions
// change every thread.
func setIDs(c Caller) bool {
	groups := unsafe.Pointer(unsafe.SliceData(c.Groups))
	_, _, errno := unix.RawSyscall(unix.SYS_SETGROUPS, uintptr(len(c.Groups)), uintptr(groups), 0)
	return errno == 0 && setFilesystemID(unix.SYS_SETFSGID, c.GID) && setFilesystemID(unix.SYS_SETFSUID, c.UID)
}

// setFilesystemID reports whether setfsuid or setfsgid took effect. These calls report no failure and only return the
// previous ID, so a second call with an invalid ID reads the result back.
func setFilesystemID(call uintptr, id uint32) bool {
	_, _ = unix.RawSyscallNoError(call, uintptr(id), 0, 0)
	inForce, _ := unix.RawSyscallNoError(call, math.MaxUint32, 0, 0)
	return uint32(inForce) == id
}

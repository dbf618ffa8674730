package lustre

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store/quota"
)

// No parameter on a client shows the server settings below, so each is found by an experiment.

const (
	probeWriteBytes = 1 << 20
	probeLimitBytes = 2 * probeWriteBytes
	// unknownUID is in no passwd file, like the users of many pods.
	unknownUID = 1987654321
)

// Answer is the result of an experiment.
type Answer string

// The answers. They are stored in the pool.
const (
	Unknown Answer = "" // The experiment could not be run, or it failed for an unrelated reason.
	Yes     Answer = "yes"
	No      Answer = "no"
)

// refusedWith answers whether a call was refused with the given errno.
func refusedWith(errno unix.Errno, err error) Answer {
	switch {
	case err == nil:
		return No
	case errors.Is(err, errno):
		return Yes
	}
	return Unknown
}

// Enforced reports whether the servers enforce project quotas. dir must be an empty directory that is tagged
// with the unused project id. The caller removes the directory and clears the project's limit afterwards.
//
// A target asks the quota master for a share of a limit only if it enforces that limit. Unlike a refused
// fallocate, this sign also shows on targets that use ZFS.
func (m *Mount) Enforced(dir string, id uint32) (bool, error) {
	if err := m.SetLimit(id, quota.Amount{Bytes: probeLimitBytes}); err != nil {
		return false, err
	}
	if err := writeSynchronously(filepath.Join(dir, "granted"), 1); errors.Is(err, unix.EDQUOT) {
		return true, nil
	} else if err != nil {
		return false, err
	}
	output, err := lfs("quota", "-v", "-p", decimal(id), m.mountPoint)
	if err != nil {
		return false, err
	}
	return parseGranted(output)
}

// LimitsRoot answers whether the servers have root_prj_enable=1. With that setting, Lustre drops buffered writes
// that it accepted near a limit. Call it after [Mount.Enforced], on the same directory.
//
// The experiment needs CAP_SYS_RESOURCE, because a writer without it is limited under either setting.
func LimitsRoot(dir string) Answer { return limitsRoot(dir, hasCapability(unix.CAP_SYS_RESOURCE)) }

func limitsRoot(dir string, mayExceedQuotas bool) Answer {
	if !mayExceedQuotas {
		return Unknown
	}
	err := writeSynchronously(filepath.Join(dir, "as-root"), 2*probeLimitBytes/probeWriteBytes)
	return refusedWith(unix.EDQUOT, err)
}

func hasCapability(capability int) bool {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	return unix.Capget(&header, &sets[0]) == nil && sets[capability/32].Effective&(1<<(capability%32)) != 0
}

// RefusesUnknownUsers answers whether the metadata server refuses a user who is not in its passwd file. dir must
// be writable by everyone. The experiment needs CAP_SETUID.
func RefusesUnknownUsers(dir string) Answer {
	opened, err := os.Open(dir)
	if err != nil {
		return Unknown
	}
	defer opened.Close()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// setfsuid reports no failure, but it returns the user that was in force before the call.
	self, _ := unix.SetfsuidRetUid(unknownUID)
	err = unix.Mkdirat(int(opened.Fd()), "unknown-user", 0o700)
	if actedAs, _ := unix.SetfsuidRetUid(self); actedAs != unknownUID {
		return Unknown
	}
	return refusedWith(unix.EACCES, err)
}

// writeSynchronously creates a file, and writes probeWriteBytes to it the given number of times with O_SYNC.
func writeSynchronously(path string, writes int) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_SYNC, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	data := make([]byte, probeWriteBytes)
	for range writes {
		if _, err := file.Write(data); err != nil {
			return err
		}
	}
	return nil
}

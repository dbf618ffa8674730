package quota

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"
)

const probeLimitBytes = 64 << 10

// Enforced finds out by experiment whether the filesystem enforces project quotas: ext4 mounted without prjquota
// accepts limits but enforces none. dir must be an empty directory that is tagged with the unused project id. The
// caller removes the directory and clears the project's limit afterwards.
func (f Filesystem) Enforced(dir string, id uint32) (bool, error) {
	path, data := filepath.Join(dir, "over-limit"), make([]byte, 4*probeLimitBytes)
	if err := f.SetLimit(id, Amount{Bytes: probeLimitBytes}); err != nil {
		return false, err
	}
	err := withoutQuotaBypass(func() error { return os.WriteFile(path, data, 0o600) })
	if !errors.Is(err, unix.EDQUOT) && !errors.Is(err, unix.ENOSPC) {
		return false, err
	}
	// XFS answers ENOSPC at a quota, as a full filesystem does. The limit was the cause only if the write succeeds
	// without it.
	if err := f.SetLimit(id, Amount{}); err != nil {
		return false, err
	}
	err = os.WriteFile(path, data, 0o600)
	return err == nil, err
}

// withoutQuotaBypass runs work on a thread that lacks CAP_SYS_RESOURCE, as the gateways' writers do.
func withoutQuotaBypass(work func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var before [2]unix.CapUserData
	if err := unix.Capget(&header, &before[0]); err != nil {
		return os.NewSyscallError("capget", err)
	}
	reduced := before
	reduced[0].Effective &^= 1 << unix.CAP_SYS_RESOURCE
	if err := unix.Capset(&header, &reduced[0]); err != nil {
		return os.NewSyscallError("capset", err)
	}
	return errors.Join(work(), os.NewSyscallError("capset", unix.Capset(&header, &before[0])))
}

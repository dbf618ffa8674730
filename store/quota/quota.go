// Package quota manages the kernel's project quotas on XFS and ext4.
package quota

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Amount is a usage or a limit. A limit of zero means no limit.
type Amount struct {
	Bytes  int64
	Inodes int64
}

// Project holds the usage and limits of a project ID. It is the zero value for an ID that is not in use.
type Project struct {
	Used  Amount
	Limit Amount
}

// From linux/quota.h and linux/fs.h.
const (
	qGetQuota     = 0x800007
	qSetQuota     = 0x800008
	prjQuota      = 2
	subCmdShift   = 8
	qifLimits     = 1 | 4 // QIF_BLIMITS and QIF_ILIMITS.
	qifBlockBytes = 1024

	fsIocFSGetXattr    = 0x801c581f
	fsIocFSSetXattr    = 0x401c5820
	fsXflagProjInherit = 0x200
)

type ifDqblk struct {
	bHardLimit, bSoftLimit, curSpace  uint64
	iHardLimit, iSoftLimit, curInodes uint64
	_                                 [2]uint64 // Grace times.
	valid                             uint32
}

type fsxattr struct {
	xflags uint32
	_      [2]uint32
	projID uint32
	_      [3]uint32
}

// Filesystem is a mounted local filesystem. Its calls need CAP_SYS_ADMIN.
type Filesystem struct {
	Dir    string // Any directory on the filesystem.
	Device string // The mount's source, which kernels before 5.14 need.
}

// Tag gives an empty directory a project ID, which everything created in it inherits. An ID of 0 removes it.
func (Filesystem) Tag(dir string, id uint32) error {
	opened, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer opened.Close()
	attributes, errno := attributesOf(opened)
	if errno == 0 {
		attributes.projID = id
		attributes.xflags &^= fsXflagProjInherit
		if id != 0 {
			attributes.xflags |= fsXflagProjInherit
		}
		_, _, errno = unix.Syscall(unix.SYS_IOCTL, opened.Fd(), fsIocFSSetXattr, uintptr(unsafe.Pointer(&attributes)))
	}
	if errno != 0 {
		return fmt.Errorf("give %s project ID %d: %w", dir, id, errno)
	}
	return nil
}

// TagOf returns the project ID that new files in a directory inherit, or 0.
func (Filesystem) TagOf(dir string) (uint32, error) {
	opened, err := os.Open(dir)
	if err != nil {
		return 0, err
	}
	defer opened.Close()
	attributes, errno := attributesOf(opened)
	switch {
	case errno != 0:
		return 0, fmt.Errorf("read the project ID of %s: %w", dir, errno)
	case attributes.xflags&fsXflagProjInherit == 0:
		return 0, nil
	}
	return attributes.projID, nil
}

func attributesOf(opened *os.File) (attributes fsxattr, errno unix.Errno) {
	_, _, errno = unix.Syscall(unix.SYS_IOCTL, opened.Fd(), fsIocFSGetXattr, uintptr(unsafe.Pointer(&attributes)))
	return attributes, errno
}

// Project returns a project's usage and hard limits.
func (f Filesystem) Project(id uint32) (Project, error) {
	var block ifDqblk
	// XFS answers ENOENT for an ID that has neither files nor limits.
	if err := f.control(qGetQuota, id, &block); err != nil && !errors.Is(err, unix.ENOENT) {
		return Project{}, fmt.Errorf("read the quota of project %d: %w", id, err)
	}
	return Project{
		Used:  Amount{Bytes: int64(block.curSpace), Inodes: int64(block.curInodes)},
		Limit: Amount{Bytes: int64(block.bHardLimit) * qifBlockBytes, Inodes: int64(block.iHardLimit)},
	}, nil
}

// SetLimit sets a project's hard limits. Bytes are rounded up to a KiB.
func (f Filesystem) SetLimit(id uint32, limit Amount) error {
	block := ifDqblk{
		bHardLimit: (uint64(limit.Bytes) + qifBlockBytes - 1) / qifBlockBytes,
		iHardLimit: uint64(limit.Inodes),
		valid:      qifLimits,
	}
	if err := f.control(qSetQuota, id, &block); err != nil {
		return fmt.Errorf("set the quota of project %d: %w", id, err)
	}
	return nil
}

// control runs a quotactl command. It prefers quotactl_fd, which needs no device node and so works in a container. An
// old kernel answers that call with ENOSYS, and an old seccomp filter with EPERM.
func (f Filesystem) control(command uintptr, id uint32, block *ifDqblk) error {
	opened, err := os.Open(f.Dir)
	if err != nil {
		return err
	}
	defer opened.Close()
	command = command<<subCmdShift | prjQuota
	_, _, errno := unix.Syscall6(unix.SYS_QUOTACTL_FD,
		opened.Fd(), command, uintptr(id), uintptr(unsafe.Pointer(block)), 0, 0)
	if errno == unix.ENOSYS || errno == unix.EPERM {
		device, err := unix.BytePtrFromString(f.Device)
		if err != nil {
			return err
		}
		_, _, errno = unix.Syscall6(unix.SYS_QUOTACTL,
			command, uintptr(unsafe.Pointer(device)), uintptr(id), uintptr(unsafe.Pointer(block)), 0, 0)
	}
	if errno != 0 {
		return errno
	}
	return nil
}

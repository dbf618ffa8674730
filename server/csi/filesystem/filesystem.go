// Package filesystem creates, checks, mounts and grows ext4 and XFS on a block volume, and applies a pod's fsGroup.
// It decides whether a disk may be formatted.
package filesystem

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/csi/class"
	"stowage.dev/stowage/server/csi/host"
)

const (
	// workTimeout limits a format, a check, a journal replay or a resize.
	workTimeout = 10 * time.Minute
	readTimeout = time.Minute
	// edgeBytes is how much inspect reads at each end of a disk. Partition tables and superblocks lie within that.
	edgeBytes = 1 << 20

	extMagicOffset = 1024 + 0x38
	extMagic       = 0xEF53

	// Fields of XFS's superblock.
	sbBlocksizeOffset = 4
	sbDblocksOffset   = 8

	// Bits of e2fsck's exit status.
	fsckUncorrected = 4
	fsckOperational = 8
)

var (
	e2fsprogs = host.Packages{Debian: "e2fsprogs", RHEL: "e2fsprogs"}
	xfsprogs  = host.Packages{Debian: "xfsprogs", RHEL: "xfsprogs"}
)

// Disk is a block volume on this node.
type Disk struct {
	Path    string
	Volume  string      // The volume's name, for messages.
	Content api.Content // What the appliance's inventory says.
	// SetContent advances the inventory's record, and returns the value that is recorded afterwards. The record never
	// goes back from "written".
	SetContent func(api.Content) (api.Content, error)
}

// Prepare formats a disk that was never written, and returns the type of the filesystem on the disk.
//
// A disk that looks blank may still contain data, for example if it is encrypted or briefly unreadable. So it is
// formatted only if the inventory also says that it is blank, and the inventory is set to "written" before a pod can
// use it. As a result, an interrupted format is redone, and a disk that was in use is never formatted.
func (d *Disk) Prepare(access class.Access) (fsType string, err error) {
	found, err := inspect(d.Path)
	if err != nil {
		return "", fmt.Errorf("volume %q was not changed: %w", d.Volume, err)
	}
	if !access.ReadOnly && d.Content != api.ContentWritten {
		if d.Content == api.ContentBlank && found.blank {
			if err := d.record(api.ContentFormatting); err != nil {
				return "", err
			}
		}
		if d.Content == api.ContentFormatting {
			found.fsType = cmp.Or(access.FSType, class.Ext4)
			if err := format(d.Path, found.fsType); err != nil {
				return "", err
			}
		}
		if err := d.MarkWritten(); err != nil {
			return "", err
		}
	}
	switch {
	case d.Content == api.ContentFormatting, d.Content == api.ContentBlank && found.blank:
		return "", api.Errorf(api.CodePrecondition,
			"volume %q has no filesystem yet, and is read-only here; mount it read-write once", d.Volume)
	case found.fsType == "":
		return "", api.Errorf(api.CodePrecondition,
			"volume %q may contain data but has no ext4 or XFS, so it is not formatted; "+
				"use it with volumeMode: Block, or restore a snapshot", d.Volume)
	case access.FSType != "" && access.FSType != found.fsType:
		return "", api.Errorf(api.CodePrecondition, "volume %q contains %s, not %s; ask for fsType %[2]s",
			d.Volume, found.fsType, access.FSType)
	}
	return found.fsType, nil
}

// MarkWritten records that the disk may contain data from now on, so that it is never formatted.
func (d *Disk) MarkWritten() error { return d.record(api.ContentWritten) }

func (d *Disk) record(content api.Content) error {
	if d.Content == content {
		return nil
	}
	recorded, err := d.SetContent(content)
	if err == nil {
		d.Content = recorded
	}
	return err
}

type inspection struct {
	blank  bool
	fsType string
	filled bool // The disk has an XFS that cannot grow by another block.
}

// inspect identifies a disk's content. It reads both ends of the disk, bypassing the node's page cache.
func inspect(path string) (inspection, error) {
	return host.CallWithTimeout("reading "+path, readTimeout, func() (inspection, error) {
		file, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECT, 0)
		if err != nil {
			return inspection{}, err
		}
		defer file.Close()
		size, err := file.Seek(0, io.SeekEnd)
		if err != nil {
			return inspection{}, err
		}
		// O_DIRECT needs an aligned buffer.
		edges, err := unix.Mmap(-1, 0, 2*edgeBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
		if err != nil {
			return inspection{}, err
		}
		defer unix.Munmap(edges) //nolint:errcheck // It fails only for a range that was never mapped.
		for i, offset := range []int64{0, max(0, size-edgeBytes)} {
			if _, err := file.ReadAt(edges[i*edgeBytes:][:edgeBytes], offset); err != nil {
				return inspection{}, fmt.Errorf("reading %s at byte %d: %w", path, offset, err)
			}
		}
		switch {
		case bytes.HasPrefix(edges, []byte("XFSB")):
			blockBytes := uint64(binary.BigEndian.Uint32(edges[sbBlocksizeOffset:]))
			blocks := binary.BigEndian.Uint64(edges[sbDblocksOffset:])
			return inspection{fsType: class.XFS, filled: (blocks+1)*blockBytes > uint64(size)}, nil
		case binary.LittleEndian.Uint16(edges[extMagicOffset:]) == extMagic:
			return inspection{fsType: class.Ext4}, nil
		}
		return inspection{blank: bytes.Count(edges, []byte{0}) == len(edges)}, nil
	})
}

func run(packages host.Packages, name, subject string, args ...string) error {
	return host.Own.Run(host.Command{
		Program: host.Program{Name: name, Packages: packages},
		Args:    append(args, subject), Subject: subject, Timeout: workTimeout,
	})
}

// Mount checks the disk's filesystem and mounts it on target.
func (d *Disk) Mount(fsType, target string, access class.Access) error {
	options := append([]string{"defaults"}, access.Options...)
	if fsType == class.XFS {
		options = append(options, "nouuid") // A clone has its source's UUID.
	}
	if access.ReadOnly {
		options = append(options, "ro")
	} else if fsType == class.Ext4 {
		if err := d.checkExt4(); err != nil {
			return err
		}
	}
	err := host.MountFilesystem(host.MountRequest{
		Type: fsType, Source: d.Path, Target: target, Options: options, Timeout: workTimeout,
	})
	if host.ExitCode(err) > 0 && access.ReadOnly {
		return fmt.Errorf("%w; a copy of a mounted filesystem must be mounted read-write once, to replay its journal",
			err)
	}
	return err
}

// checkExt4 replays the journal and makes the repairs that are safe. If e2fsck cannot check the filesystem, for
// example because of a feature that it does not know, the kernel decides whether to mount it.
func (d *Disk) checkExt4() error {
	err := run(e2fsprogs, "e2fsck", d.Path, "-p")
	switch code := host.ExitCode(err); {
	case code < 0:
		return err
	case code&fsckUncorrected != 0 && code&fsckOperational == 0:
		return api.Errorf(api.CodePrecondition,
			"the filesystem of volume %q is damaged; take a snapshot, then run e2fsck by hand: %v", d.Volume, err)
	}
	return nil
}

// Grow expands a mounted filesystem to fill its device. It does nothing if the filesystem already does.
func Grow(mount host.Mount, device string) error {
	if mount.FSType == class.XFS {
		// Run xfs_growfs only when needed. It stats every mount, so it hangs if any NFS server is unreachable.
		if found, err := inspect(device); err != nil || found.filled {
			return err
		}
		return run(xfsprogs, "xfs_growfs", mount.Mountpoint, "-d")
	}
	return run(e2fsprogs, "resize2fs", device)
}

package initiator

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/server/csi/host"
)

// partitionMapUUID matches the device-mapper UUID that kpartx gives to a partition of a multipath map.
var partitionMapUUID = regexp.MustCompile(`^part\d+-mpath-`)

// Device is a block device.
type Device struct {
	name    string // The kernel's name, such as sdb or dm-3.
	parent  string // For a partition such as sdb1, the name of its disk.
	mapName string // Set for a multipath map.
}

// Path returns the path of the device file.
func (d Device) Path() string { return "/dev/" + d.name }

func (d Device) dir() string { return filepath.Join(sysfs, "block", d.parent, d.name) }

// number returns the device number as "MAJOR:MINOR".
func (d Device) number() string { return attribute(d.dir(), "dev") }

// SizeBytes returns the size that the kernel last read from the device.
func (d Device) SizeBytes() int64 {
	sectors, _ := strconv.ParseInt(attribute(d.dir(), "size"), 10, 64)
	return sectors * sectorBytes
}

// holders returns the devices that are stacked directly on d.
func (d Device) holders() []Device {
	entries, _ := os.ReadDir(filepath.Join(d.dir(), "holders"))
	var holders []Device
	for _, entry := range entries {
		holder := Device{name: entry.Name()}
		if strings.HasPrefix(attribute(holder.dir(), "dm/uuid"), "mpath-") {
			holder.mapName = attribute(holder.dir(), "dm/name")
		}
		holders = append(holders, holder)
	}
	return holders
}

func (d Device) isPartitionMap() bool {
	return partitionMapUUID.MatchString(attribute(d.dir(), "dm/uuid"))
}

// partitions returns the kernel's partitions of a disk, or kpartx's partitions of a multipath map.
func (d Device) partitions() []Device {
	partitions := slices.DeleteFunc(d.holders(), func(holder Device) bool { return !holder.isPartitionMap() })
	markers, _ := filepath.Glob(filepath.Join(d.dir(), "*/partition"))
	for _, marker := range markers {
		partitions = append(partitions, Device{name: filepath.Base(filepath.Dir(marker)), parent: d.name})
	}
	return partitions
}

// flushIfIdle writes out the page cache of d and of the maps on it, and reports whether nothing else uses them.
//
// A filesystem uses its device until its last write is done, even after an unmount. A raw disk needs the flush
// because the kernel flushes only at the last close, and a map or a loop device may keep the disk open.
func (d Device) flushIfIdle() bool {
	// A map claims the device below it exclusively, so only the top of the stack can show whether it is idle.
	exclusive := unix.O_EXCL
	for _, holder := range d.holders() {
		if (holder.mapName == "" && !holder.isPartitionMap()) || !holder.flushIfIdle() {
			return false
		}
		exclusive = 0
	}
	err := host.RunWithTimeout("opening "+d.Path(), host.CallTimeout, func() error {
		fd, err := unix.Open(d.Path(), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC|exclusive, 0)
		if err != nil {
			return err
		}
		// Unlike fsync, this sends no command if nothing is dirty, so it succeeds while the appliance is down.
		return errors.Join(unix.SyncFileRange(fd, 0, 0, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT), unix.Close(fd))
	})
	return !errors.Is(err, unix.EBUSY) && !errors.Is(err, host.ErrTimeout)
}

package initiator

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/csi/host"
)

const (
	commandTimeout = time.Minute
	diskTimeout    = time.Minute // For the kernel to create a disk after a login, or to read its new size.
	flushTimeout   = time.Minute // For one call's wait on a disk that is still busy.
	// outageTimeout is how long an unstage waits for an unreachable appliance to accept the last writes.
	outageTimeout = 20 * time.Second

	maxMountsNamed = 5 // In one error message.
)

// Exit statuses, named as in open-iscsi's iscsi_err.h.
const (
	errIDBM           = 6
	errSessNotFound   = 2
	errTransNotFound  = 12
	errSessExists     = 15
	errISCSIDNotConn  = 20
	errNoObjectsFound = 21
)

var (
	openISCSI      = host.Packages{Debian: "open-iscsi", RHEL: "iscsi-initiator-utils"}
	multipathTools = host.Packages{Debian: "multipath-tools", RHEL: "device-mapper-multipath"}
)

// Target says how to log in to a volume.
type Target struct {
	VolumeID string
	Portal   netip.AddrPort
	CHAP     *api.CHAP
}

func (t Target) name() string { return targetPrefix + t.VolumeID }

// Initiator manages the iSCSI sessions and node records of one machine.
type Initiator struct {
	Machine host.Machine
	Log     *slog.Logger

	// recordsMu keeps the removal of stale node records apart from logins, each of which holds it for reading.
	recordsMu sync.RWMutex
}

func (i *Initiator) iscsid() host.Namespace { return i.Machine.Daemon("iscsid") }

// iscsiadm runs the host's iscsiadm. The exit statuses in harmless mean that there was nothing to do.
func iscsiadm(namespace host.Namespace, target string, harmless []int, args ...string) error {
	command := host.Command{
		Program: host.Program{Name: "iscsiadm", Packages: openISCSI},
		Args:    args, Subject: target, Timeout: commandTimeout,
	}
	// iscsiadm reads the records of all targets, and fails if another call deletes one of them meanwhile.
	const retries = 3
	err := namespace.Run(command)
	for i := 0; i < retries && host.ExitCode(err) == errIDBM; i++ {
		err = namespace.Run(command)
	}
	switch code := host.ExitCode(err); {
	case slices.Contains(harmless, code):
		return nil
	case code == errTransNotFound:
		return fmt.Errorf("%w, and run modprobe iscsi_tcp", host.KernelModules.Missing("the kernel module iscsi_tcp"))
	case code == errISCSIDNotConn:
		return api.Errorf(api.CodePrecondition,
			"iscsid is not running on this node; run systemctl enable --now iscsid (%v)", err)
	}
	return err
}

// Login logs in to a volume, unless the node already has a session, and waits for the disk to appear.
func (i *Initiator) Login(target Target) (Session, error) {
	if _, ok := Find(target.VolumeID); !ok {
		i.recordsMu.RLock()
		err := login(i.iscsid(), target)
		i.recordsMu.RUnlock()
		if err != nil {
			return Session{}, err
		}
	}
	var session Session
	if !host.Await(diskTimeout, func() bool {
		session, _ = Find(target.VolumeID)
		disk, ok := session.disk()
		_, err := os.Stat(disk.Path())
		return session.Up() && ok && err == nil && disk.SizeBytes() > 0
	}) {
		return session, api.Errorf(api.CodeUnavailable,
			"volume %s has no working disk %v after the login to %s; the node's kernel log says why",
			target.VolumeID, diskTimeout, target.Portal)
	}
	return session, nil
}

func login(namespace host.Namespace, target Target) error {
	if err := deleteRecords(namespace, target.name()); err != nil {
		return err
	}
	if err := namespace.Do(func() error { return makeRecordDirectory(target.name()) }); err != nil {
		return err
	}
	// Skip discovery, which would create a record for every volume that is granted to the node.
	node := []string{"--mode", "node", "--targetname", target.name(), "--portal", target.Portal.String()}
	if err := iscsiadm(namespace, target.name(), nil, slices.Concat(node, []string{"--op", "new"})...); err != nil {
		return err
	}
	if err := configure(namespace, target); err != nil {
		return err
	}
	return iscsiadm(namespace, target.name(), []int{errSessExists}, slices.Concat(node, []string{"--login"})...)
}

// deleteRecords removes a target's node records. It runs iscsiadm only if there are any.
func deleteRecords(namespace host.Namespace, target string) error {
	var files []string
	if err := namespace.Do(func() error { files = records(target); return nil }); err != nil {
		return err
	}
	if len(files) > 0 {
		args := []string{"--mode", "node", "--targetname", target, "--op", "delete"}
		if err := iscsiadm(namespace, target, []int{errNoObjectsFound}, args...); err != nil {
			return err
		}
	}
	return namespace.Do(func() error {
		for _, database := range databases {
			_ = unix.Rmdir(filepath.Join(database, target)) // Usually iscsiadm has removed it.
		}
		return nil
	})
}

// Logout ends the node's sessions to a volume, and removes the node record with its secrets. While the appliance is
// reachable, Logout never discards a write: it returns an error instead, and the kubelet retries.
func (i *Initiator) Logout(volumeID string) error {
	namespace, target := i.iscsid(), Target{VolumeID: volumeID}.name()
	for _, session := range sessions() {
		if session.VolumeID != volumeID {
			continue
		}
		if err := i.drain(session); err != nil {
			return err
		}
		harmless := []int{errSessNotFound, errNoObjectsFound}
		err := iscsiadm(namespace, target, harmless, "--mode", "session", "--sid", session.number, "--logout")
		if err != nil {
			return err
		}
	}
	return deleteRecords(namespace, target)
}

// drain prepares a session for logout. It waits until the node has no writes left for the disk, or until the
// appliance has been unreachable for outageTimeout. It then removes the disk's multipath map, if there is one.
func (i *Initiator) drain(s Session) error {
	disk, ok := s.disk()
	if !ok {
		return nil
	}
	device, holderErr := s.Device()
	holderErr = cmp.Or(holderErr, s.checkHolders(device.partitions()...))
	lastUp := time.Now()
	var idle, unreachable bool
	host.Await(flushTimeout, func() bool {
		if s.Up() {
			lastUp = time.Now()
		}
		idle, unreachable = disk.flushIfIdle(), time.Since(lastUp) > outageTimeout
		return idle || unreachable || (holderErr != nil && s.Up())
	})
	switch {
	case idle:
	case unreachable:
		i.Log.Warn("the appliance is unreachable, so writes that were not synced are lost", "volume", s.VolumeID)
	case holderErr != nil:
		return holderErr
	default:
		return busyError(s, device)
	}
	if device.mapName == "" {
		return nil
	}
	if !s.Up() {
		// The map would queue its I/O forever. multipathd removes the map once its last path is gone.
		if err := i.multipath("multipathd", device, "disablequeueing", "map"); err != nil {
			i.Log.Warn("a multipath map may be left behind", "volume", s.VolumeID, "error", err)
		}
		return nil
	}
	return i.multipath("multipath", device, "-f")
}

// busyError explains why a session's device is not idle.
func busyError(s Session, device Device) error {
	numbers := []string{device.number()}
	for _, partition := range device.partitions() {
		numbers = append(numbers, partition.number())
	}
	if mounts := host.MountsOf(numbers); len(mounts) > 0 {
		return api.Errorf(api.CodeBusy, "volume %s: %s is still mounted %s; unmount it there, or stop that process",
			s.VolumeID, device.Path(), strings.Join(mounts[:min(len(mounts), maxMountsNamed)], ", and "))
	}
	return api.Errorf(api.CodeBusy,
		"volume %s: %s is still being written to, or a process has it or one of its files open",
		s.VolumeID, device.Path())
}

func (i *Initiator) multipath(program string, device Device, args ...string) error {
	return i.Machine.Daemon("multipathd").Run(host.Command{
		Program: host.Program{Name: program, Packages: multipathTools},
		Args:    append(args, device.mapName), Subject: device.Path(), Timeout: commandTimeout,
	})
}

// Grow makes the kernel rescan the size of the session's device, unless the device already has sizeBytes. If
// sizeBytes is 0, it always rescans.
func (i *Initiator) Grow(s Session, device Device, sizeBytes int64) error {
	if sizeBytes > 0 && device.SizeBytes() >= sizeBytes {
		return nil
	}
	disk, ok := s.disk()
	if !ok {
		return errors.New("the disk has disappeared from the node")
	}
	err := host.RunWithTimeout("rescanning "+disk.Path(), diskTimeout, func() error {
		return os.WriteFile(filepath.Join(disk.dir(), "device/rescan"), []byte("1"), 0)
	})
	if err == nil && device.mapName != "" {
		err = i.multipath("multipathd", device, "resize", "map")
	}
	if err == nil && device.SizeBytes() < sizeBytes {
		err = api.Errorf(api.CodeOutOfRange, "the disk of volume %s has %s, not %s; expand the volume first",
			s.VolumeID, api.FormatSize(device.SizeBytes()), api.FormatSize(sizeBytes))
	}
	return err
}

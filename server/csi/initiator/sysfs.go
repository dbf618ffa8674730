// Package initiator drives the host's iSCSI initiator.
//
// It reads all state from sysfs, so a restarted plugin loses nothing. It makes changes with the host's own iscsiadm,
// because another version may be incompatible with the host's iscsid.
package initiator

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/csi/host"
)

const (
	targetPrefix = "iqn.2026-12.dev.stowage:"
	sectorBytes  = 512
)

// sysfs is the mount point of sysfs. Tests replace it.
var sysfs = "/sys"

// Session is an iSCSI session to a volume.
type Session struct {
	VolumeID string
	number   string
}

// sessions lists the node's sessions to Stowage volumes.
func sessions() []Session {
	dirs, _ := filepath.Glob(filepath.Join(sysfs, "class/iscsi_session/session*"))
	var found []Session
	for _, dir := range dirs {
		if id, ok := strings.CutPrefix(attribute(dir, "targetname"), targetPrefix); ok {
			found = append(found, Session{VolumeID: id, number: strings.TrimPrefix(filepath.Base(dir), "session")})
		}
	}
	return found
}

// Find returns the node's session to a volume.
func Find(volumeID string) (Session, bool) {
	for _, session := range sessions() {
		if session.VolumeID == volumeID {
			return session, true
		}
	}
	return Session{}, false
}

// SessionFor returns the session and the device that back a mount, or false if the mount is not of a Stowage disk.
func SessionFor(mount host.Mount) (Session, Device, bool) {
	number, _ := mount.Device()
	wanted := fmt.Sprintf("%d:%d", unix.Major(number), unix.Minor(number))
	for _, session := range sessions() {
		if disk, ok := session.disk(); ok {
			for _, device := range append(disk.holders(), disk) {
				if device.number() == wanted {
					return session, device, true
				}
			}
		}
	}
	return Session{}, Device{}, false
}

func (s Session) dir() string {
	return filepath.Join(sysfs, "class/iscsi_session/session"+s.number)
}

// Up reports whether the session is logged in now. While it is not, its I/O waits.
func (s Session) Up() bool { return attribute(s.dir(), "state") == "LOGGED_IN" }

// Obsolete reports whether the session is down and can never recover, because target has another portal or secret.
func (s Session) Obsolete(target Target) bool {
	connection := filepath.Join(sysfs, "class/iscsi_connection/connection"+s.number+":0")
	address, _ := netip.ParseAddr(attribute(connection, "persistent_address"))
	moved := address != target.Portal.Addr() ||
		attribute(connection, "persistent_port") != strconv.Itoa(int(target.Portal.Port()))
	return !s.Up() && (moved || (target.CHAP != nil && attribute(s.dir(), "password") != target.CHAP.Secret))
}

// disk returns the session's SCSI disk, once the kernel has made it.
func (s Session) disk() (Device, bool) {
	disks, _ := filepath.Glob(filepath.Join(s.dir(), "device/target*/*:0/block/*"))
	if len(disks) == 0 {
		return Device{}, false
	}
	return Device{name: filepath.Base(disks[0])}, true
}

// Device returns the device to use: the session's disk, or the multipath map on top of it.
// If something else on the node, such as LVM, holds that device, Device also returns an error that names it.
func (s Session) Device() (Device, error) {
	device, ok := s.disk()
	if !ok {
		return device, api.Errorf(api.CodeUnavailable,
			"the iSCSI session to volume %s has no disk; see the node's kernel log", s.VolumeID)
	}
	if holders := device.holders(); len(holders) == 1 && holders[0].mapName != "" {
		device = holders[0]
	}
	return device, s.checkHolders(device)
}

// checkHolders returns an error if anything other than a partition map is stacked on one of the devices.
func (s Session) checkHolders(devices ...Device) error {
	for _, device := range devices {
		for _, holder := range device.holders() {
			if !holder.isPartitionMap() {
				return api.Errorf(api.CodePrecondition,
					"volume %s: %s is in use by %s %s; remove that device, "+
						"and configure the node's LVM, RAID and multipath to ignore Stowage's disks",
					s.VolumeID, device.Path(), holder.Path(), attribute(holder.dir(), "dm/name"))
			}
		}
	}
	return nil
}

// attribute returns a sysfs attribute, or "" if it is missing. Sessions and disks can disappear at any time.
func attribute(dir, name string) string {
	text, _ := os.ReadFile(filepath.Join(dir, name))
	return strings.TrimSpace(string(text))
}

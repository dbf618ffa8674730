package node

import (
	"context"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/csi/filesystem"
	"stowage.dev/stowage/server/csi/host"
	"stowage.dev/stowage/server/csi/initiator"
)

// recordTimeout limits the call that records a disk's content on the appliance.
const recordTimeout = 30 * time.Second

func (s *Service) stageDisk(ctx context.Context, st staging) error {
	target := initiator.Target{
		VolumeID: st.volume.ID,
		Portal:   netip.AddrPortFrom(st.server, uint16(st.volume.ISCSI.Port)),
		CHAP:     st.volume.ISCSI.CHAP,
	}
	// Unstage a mount from before the node was fenced, because another node may have written to the disk since.
	if session, ok := initiator.Find(st.volume.ID); ok && session.Obsolete(target) {
		if err := s.unstage(st.handle, st.path); err != nil {
			return err
		}
	}
	table, err := host.Own.Mounts()
	if err != nil {
		return err
	}
	if mount, ok := stagedAt(table, st.path); ok {
		session, device, isDisk := initiator.SessionFor(mount)
		_, raw := mount.Device()
		sameDisk := isDisk && session.VolumeID == st.volume.ID && raw == st.access.Raw
		sameType := st.access.FSType == "" || st.access.FSType == mount.FSType
		if !sameDisk || (!raw && (!sameType || mount.ReadOnly() != st.access.ReadOnly)) {
			return st.conflictError(mount)
		}
		return s.grow(session, device, mount, st.volume.SizeBytes)
	}

	_, loggedIn := initiator.Find(st.volume.ID)
	if err = s.attachDisk(ctx, st, target); err != nil && !loggedIn {
		// The kubelet does not unstage after a failed stage, so the new session would never be logged out.
		if err := s.unstage(st.handle, st.path); err != nil {
			s.log.Warn("cleaning up after a failed stage also failed", "volume", st.volume.ID, "error", err)
		}
	}
	return err
}

func (s *Service) attachDisk(ctx context.Context, st staging, target initiator.Target) error {
	if err := host.MakeMountPoint(st.path, false); err != nil {
		return err
	}
	if st.handle != st.volume.ID {
		link := filepath.Join(st.path, idLink)
		if err := removeIfExists(link); err != nil {
			return err
		}
		if err := os.Symlink(st.volume.ID, link); err != nil {
			return err
		}
	}
	session, err := s.iscsi.Login(target)
	if err != nil {
		return err
	}
	device, err := session.Device()
	if err != nil {
		return err
	}
	disk := &filesystem.Disk{Path: device.Path(), Volume: st.volume.Name, Content: st.volume.Content}
	disk.SetContent = func(content api.Content) (api.Content, error) {
		ctx, cancel := context.WithTimeout(ctx, recordTimeout)
		defer cancel()
		volume, err := st.appliance.SetContent(ctx, s.name, st.volume.ID, content)
		return volume.Content, st.appliance.WrapError(err)
	}
	if err := mountDisk(disk, st); err != nil {
		// multipathd may have claimed the disk just after it appeared. If so, try again with the multipath map.
		current, holderErr := session.Device()
		if holderErr != nil {
			return holderErr
		}
		if current == device {
			return err
		}
		device, disk.Path = current, current.Path()
		if err := mountDisk(disk, st); err != nil {
			return err
		}
	}
	s.iscsi.RestoreTimeout(session)
	table, err := host.Own.Mounts()
	if err != nil {
		return err
	}
	mount, ok := stagedAt(table, st.path)
	if !ok {
		return api.Errorf(api.CodeInternal, "volume %q was mounted on %s, and is no longer there",
			st.volume.Name, st.path)
	}
	// A restored or cloned filesystem may be smaller than its volume.
	return s.grow(session, device, mount, st.volume.SizeBytes)
}

func mountDisk(disk *filesystem.Disk, st staging) error {
	if !st.access.Raw {
		fsType, err := disk.Prepare(st.access)
		if err != nil {
			return err
		}
		return disk.Mount(fsType, st.path, st.access)
	}
	if !st.access.ReadOnly {
		if err := disk.MarkWritten(); err != nil {
			return err
		}
	}
	file := filepath.Join(st.path, deviceFile)
	if err := host.MakeMountPoint(file, true); err != nil {
		return err
	}
	return host.Own.BindPath(disk.Path, file)
}

// grow expands a device, and the filesystem on it, to the volume's size. A filesystem that has only read-only mounts
// is expanded when it is next staged read-write.
func (s *Service) grow(session initiator.Session, device initiator.Device, mount host.Mount, sizeBytes int64) error {
	if err := s.iscsi.Grow(session, device, sizeBytes); err != nil {
		return err
	}
	table, err := host.Own.Mounts()
	if _, raw := mount.Device(); raw || err != nil {
		return err
	}
	writable := slices.IndexFunc(table, func(other host.Mount) bool {
		return other.SameSource(mount) && !other.ReadOnly()
	})
	if writable < 0 {
		return nil
	}
	return filesystem.Grow(table[writable], device.Path())
}

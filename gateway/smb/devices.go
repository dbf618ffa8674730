package smb

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store/tree"
)

// deviceGuard says how smbd is kept from opening a device node in a volume, which would give a client one of the
// appliance's disks. Searching the volume for nodes would not do, since other writers can add or move one at any
// time. The kernel has to refuse the open.
type deviceGuard string

const (
	// guardNone needs no action: smbd runs without root, or a device cgroup confines it, as in a container and
	// under the systemd unit.
	guardNone deviceGuard = "none"
	// guardRemount has the hook remount each share with nodev, in smbd's own mount namespace.
	guardRemount deviceGuard = "remount"
	// guardRequire has the hook refuse a share unless the administrator has mounted it with nodev.
	guardRequire deviceGuard = "require"
)

func chooseDeviceGuard(dir stateDir, ownMounts bool) (deviceGuard, error) {
	if os.Geteuid() != 0 {
		return guardNone, nil
	}
	if confined, err := hasDeviceCgroup(dir); confined || err != nil {
		return guardNone, err
	}
	if ownMounts {
		return guardRemount, nil
	}
	return guardRequire, nil
}

// hasDeviceCgroup reports whether this process is denied block devices by default. It opens no device: access(2)
// consults the cgroup too.
func hasDeviceCgroup(dir stateDir) (bool, error) {
	const experimentalMajor = 240 // No driver has this number reserved, so no policy lists it.
	node := dir.path("private", "probe")
	switch err := unix.Mknod(node, unix.S_IFBLK|0o600, int(unix.Mkdev(experimentalMajor, 0))); {
	case errors.Is(err, os.ErrPermission):
		return false, nil // Without a node there is no way to tell.
	case err != nil:
		return false, fmt.Errorf("create %s: %w", node, err)
	}
	confined := errors.Is(unix.Access(node, unix.R_OK), unix.EPERM)
	return confined, os.Remove(node)
}

// refreshMounts restarts smbd if its mount namespace lacks a filesystem that path lies on. That happens when a
// pool is mounted after smbd has started, on a host whose mounts don't propagate. It reads only mount tables.
func (s *supervisor) refreshMounts(path string) error {
	s.starting.Lock()
	defer s.starting.Unlock()
	pid := s.group.Load()
	if !s.ownMounts || pid == 0 {
		return nil
	}
	relevant := func(m *mountinfo.Info) (skip, stop bool) {
		mount := strings.TrimSuffix(m.Mountpoint, "/") + "/"
		if strings.HasPrefix(mount, path+"/"+tree.SnapshotsName+"/") { // Only smbd has these.
			return true, false
		}
		return !strings.HasPrefix(path+"/", mount) && !strings.HasPrefix(mount, path+"/"), false
	}
	ours, err := mountinfo.GetMounts(relevant)
	if err != nil {
		return err
	}
	// If smbd's table can't be read, smbd is ending, and the next one gets a new namespace.
	if table, err := os.Open(fmt.Sprintf("/proc/%d/mountinfo", pid)); err == nil {
		defer table.Close()
		theirs, err := mountinfo.GetMountsFromReader(table, relevant)
		if err != nil || slices.Equal(describeMounts(ours), describeMounts(theirs)) {
			return err
		}
		s.log.Info("restarting smbd, so that it sees a filesystem that was mounted after its start", "path", path)
		s.restartLocked()
	}
	return nil
}

func describeMounts(mounts []*mountinfo.Info) []string {
	var lines []string
	for _, m := range mounts {
		lines = append(lines, fmt.Sprintf("%q %d:%d %q", m.Mountpoint, m.Major, m.Minor, m.Root))
	}
	slices.Sort(lines)
	return lines
}

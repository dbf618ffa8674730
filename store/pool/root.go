package pool

import (
	"os"

	"golang.org/x/sys/unix"
)

// RootPermissions is the owner and the mode of a file volume's top directory.
type RootPermissions struct {
	UID, GID uint32
	Mode     uint32 // The lowest twelve bits, as chmod takes them.
}

// ChangeRoot gives a file volume's top directory the permissions that change makes of its current ones, and syncs them.
// The volume may be in use.
func (vs *Volumes) ChangeRoot(m Manifest, change func(RootPermissions) RootPermissions) error {
	if err := vs.guard.ready(); err != nil {
		return err
	}
	dir, err := os.OpenFile(vs.DataPath(m), os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	var stat unix.Stat_t
	if err := unix.Fstat(int(dir.Fd()), &stat); err != nil {
		return &os.PathError{Op: "stat", Path: dir.Name(), Err: err}
	}
	old := RootPermissions{UID: stat.Uid, GID: stat.Gid, Mode: stat.Mode &^ unix.S_IFMT}
	next := change(old)
	if next.UID != old.UID || next.GID != old.GID {
		if err := dir.Chown(int(next.UID), int(next.GID)); err != nil {
			return err
		}
	}
	if next.Mode != old.Mode {
		if err := unix.Fchmod(int(dir.Fd()), next.Mode); err != nil {
			return &os.PathError{Op: "chmod", Path: dir.Name(), Err: err}
		}
	}
	return dir.Sync()
}

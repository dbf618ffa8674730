package lustre

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store/quota"
)

const (
	probeWriteBytes = 1 << 20
	probeLimitBytes = 2 * probeWriteBytes
	// strangerUID is in no passwd file, like the users of many pods.
	strangerUID = 1987654321
)

// Enforced finds out by experiment whether limits hold, which no setting on a client shows. Targets ask
// for a share of the limit only if they enforce it; unlike a refused fallocate, that shows on ZFS too.
// The empty folder dir has the unused project id; the caller clears both up.
func (m *Mount) Enforced(dir string, id uint32) (bool, error) {
	if err := m.SetLimit(id, quota.Amount{Bytes: probeLimitBytes}); err != nil {
		return false, err
	}
	if err := writeStably(filepath.Join(dir, "granted"), 1); err != nil {
		return errors.Is(err, unix.EDQUOT), ignore(err, unix.EDQUOT)
	}
	output, err := lfs("quota", "-v", "-p", decimal(id), m.mountPoint)
	if err != nil {
		return false, err
	}
	return parseGranted(output)
}

// LimitsRoot reports whether the servers have root_prj_enable=1, under which they drop buffered writes that
// were accepted near a limit. Call it after Enforced, on the same folder. Without CAP_SYS_RESOURCE it
// can't tell, and reports false.
func LimitsRoot(dir string) bool {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var capabilities [2]unix.CapUserData
	if unix.Capget(&header, &capabilities[0]) != nil || capabilities[0].Effective&(1<<unix.CAP_SYS_RESOURCE) == 0 {
		return false
	}
	return errors.Is(writeStably(filepath.Join(dir, "as-root"), 2*probeLimitBytes/probeWriteBytes), unix.EDQUOT)
}

// RefusesStrangers reports whether a user whom the metadata server doesn't know is kept out of dir, which
// must be open to all. Without root it can't tell, and reports false.
func RefusesStrangers(dir string) bool {
	folder, err := os.Open(dir)
	if err != nil {
		return false
	}
	defer folder.Close()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	self, _ := unix.SetfsuidRetUid(strangerUID)
	err = unix.Mkdirat(int(folder.Fd()), "stranger", 0o700)
	_ = unix.Setfsuid(self) // It reports no failure.
	return errors.Is(err, unix.EACCES)
}

func writeStably(path string, writes int) error {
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

func ignore(err, expected error) error {
	if errors.Is(err, expected) {
		return nil
	}
	return err
}

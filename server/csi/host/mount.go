package host

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// maxStacked limits how many stacked mounts one call removes from a path.
const maxStacked = 16

var mountProgram = Program{"mount", Packages{"mount", "util-linux"}}

// KernelModules names the packages with the kernel modules for every protocol and filesystem except Lustre.
var KernelModules = Packages{"linux-image-amd64 or linux-modules-extra-$(uname -r)", "kernel-modules"}

// MountRequest describes a filesystem to mount.
type MountRequest struct {
	Type, Source, Target string
	Options              []string
	Helper               Program // The helper that mount(8) runs for this type, if any.
	Password             string  // For mount.cifs.
	Timeout              time.Duration
}

// MountFilesystem mounts a filesystem in the plugin's namespace.
func MountFilesystem(request MountRequest) error {
	if request.Helper.Name != "" {
		if _, err := Own.Find(request.Helper); err != nil {
			return err
		}
	}
	command := Command{
		Program: mountProgram, Subject: request.Target, Timeout: request.Timeout,
		Args: []string{
			"-t", request.Type, "-o", strings.Join(request.Options, ","),
			"--source", request.Source, "--target", request.Target,
		},
	}
	if request.Password != "" {
		command.Stdin, command.Env = request.Password, []string{"PASSWD_FD=0"}
	}
	err := Own.Run(command)
	// The mount attempt loads the kernel module, so a type that is still unknown has no module.
	if ExitCode(err) > 0 && !HasFilesystem(request.Type) {
		return fmt.Errorf("%w (%s)", KernelModules.Missing("the kernel module "+request.Type), err.Error())
	}
	return err
}

// HasFilesystem reports whether the kernel has loaded a type of filesystem.
func HasFilesystem(fsType string) bool {
	known, _ := os.ReadFile("/proc/filesystems")
	return slices.Contains(strings.Fields(string(known)), fsType)
}

// bindFlags lists the options that apply to one mount and not to the whole filesystem.
var bindFlags = map[string]uintptr{
	"ro": unix.MS_RDONLY, "nosuid": unix.MS_NOSUID, "nodev": unix.MS_NODEV, "noexec": unix.MS_NOEXEC,
	"noatime": unix.MS_NOATIME, "nodiratime": unix.MS_NODIRATIME,
}

// IsBindOption reports whether a mount option can differ between two bind mounts of one filesystem.
func IsBindOption(option string) bool { return bindFlags[option] != 0 }

func flagsOf(options []string) (flags uintptr) {
	for _, option := range options {
		flags |= bindFlags[option]
	}
	return flags
}

// BindPath bind-mounts a directory or a file on target, within the namespace.
func (n Namespace) BindPath(source, target string) error {
	return RunWithTimeout("binding "+target, CallTimeout, func() error {
		return n.Do(func() error { return unix.Mount(source, target, "", unix.MS_BIND, "") })
	})
}

// Bind bind-mounts source on target, and adds those options that can apply to a bind mount.
func Bind(source Mount, target string, options []string) error {
	inherited := flagsOf(strings.Split(source.Options, ","))
	flags := inherited | flagsOf(options)
	if flags == inherited {
		return Own.BindPath(source.Mountpoint, target)
	}
	// A remount does not propagate, so remounting target read-only would leave the host's copy writable. A bind mount
	// does inherit its source's flags. So set the flags on a scratch mount, and bind that on target.
	return RunWithTimeout("binding "+target, CallTimeout, func() error {
		dir, err := os.MkdirTemp("", "stowage-bind-")
		if err != nil {
			return err
		}
		defer os.Remove(dir)
		scratch := filepath.Join(dir, "mount")
		_, raw := source.Device()
		if err := MakeMountPoint(scratch, raw); err != nil {
			return err
		}
		defer os.Remove(scratch)
		if err := unix.Mount(source.Mountpoint, scratch, "", unix.MS_BIND, ""); err != nil {
			return err
		}
		defer unix.Unmount(scratch, unix.MNT_DETACH) //nolint:errcheck // A lazy unmount of our own mount cannot fail.
		if err := unix.Mount("", scratch, "", unix.MS_REMOUNT|unix.MS_BIND|flags, ""); err != nil {
			return err
		}
		return unix.Mount(scratch, target, "", unix.MS_BIND, "")
	})
}

// MakeMountPoint creates a directory at path or, for a device, an empty file.
func MakeMountPoint(path string, file bool) error {
	const mode = 0o750
	if !file {
		return os.MkdirAll(path, mode)
	}
	if err := os.MkdirAll(filepath.Dir(path), mode); err != nil {
		return err
	}
	if err := unix.Mknod(path, unix.S_IFREG|0o600, 0); err != nil && !errors.Is(err, unix.EEXIST) {
		return &os.PathError{Op: "create", Path: path, Err: err}
	}
	return nil
}

// Unmount removes every mount from path. It never stats the path, which could hang. A mount that is busy or hangs is
// detached lazily. If abort is set, its pending requests are aborted first, which affects every bind mount of the
// same filesystem.
func Unmount(path string, abort bool) error {
	steps := []int{0, unix.MNT_DETACH}
	if abort {
		steps = []int{0, unix.MNT_FORCE, unix.MNT_DETACH}
	}
	for range maxStacked {
		var err error
		for _, flags := range steps {
			if err = unmountOnce(path, flags); !errors.Is(err, unix.EBUSY) && !errors.Is(err, ErrTimeout) {
				break
			}
		}
		switch {
		case errors.Is(err, unix.EINVAL), errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENOTDIR):
			return nil
		case err != nil:
			return err
		}
	}
	return fmt.Errorf("more than %d mounts are stacked on %s; retry to remove the rest", maxStacked, path)
}

func unmountOnce(path string, flags int) error {
	table, err := Own.Mounts()
	if err != nil {
		return err
	}
	// A hung unmount has usually detached its mount already. Put the mount's ID in the description, so that the
	// unmount of a later mount on this path does not wait for the hung call.
	id := 0
	if mount, ok := table.At(path); ok {
		id = mount.ID
	}
	description := fmt.Sprintf("unmounting %s (mount %d, flags %d)", path, id, flags)
	return RunWithTimeout(description, CallTimeout, func() error {
		return unix.Unmount(path, flags|unix.UMOUNT_NOFOLLOW)
	})
}

// DetachCopies unmounts the copies that other mount namespaces have of a mount that was on the directory path.
//
// A container with a private view of a directory above path gets such a copy when it starts, and an unmount does not
// propagate to it. Removing a mount point detaches its mounts in every namespace, so the directory is replaced.
func DetachCopies(path string) error {
	switch err := unix.Rmdir(path); {
	case errors.Is(err, unix.ENOENT):
		return nil
	case err != nil:
		return &os.PathError{Op: "rmdir", Path: path, Err: err}
	}
	return MakeMountPoint(path, false)
}

// Usage returns the statfs result for the filesystem at path.
func Usage(path string) (unix.Statfs_t, error) {
	return CallWithTimeout("statfs of "+path, CallTimeout, func() (stat unix.Statfs_t, err error) {
		err = unix.Statfs(path, &stat)
		return stat, err
	})
}

package smb

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"sync/atomic"
	"time"

	"stowage.dev/stowage/store"
)

// maxStateDirBytes leaves space for Samba's "/private/msg.sock/PID" in the 107 bytes of a Unix socket's path.
const maxStateDirBytes = 80

// plainPath matches the paths that need no escaping in smb.conf, or between single quotes in a shell.
var plainPath = regexp.MustCompile(`^[^\pC%'"\\$ ]+( [^\pC%'"\\$ ]+)*$`)

// stateDir is the directory of Samba's configuration and state. Its path is the only one in smb.conf: shares reach
// their volumes through symlinks in it.
type stateDir string

func newStateDir(path string) (stateDir, error) {
	switch {
	case !filepath.IsAbs(path) || !plainPath.MatchString(path):
		return "", fmt.Errorf(`SMB cannot keep its state in %q: Samba misreads a path with %%, $, \, a quote, `+
			"a control character or two spaces in a row; choose another --data-dir", path)
	case len(path) > maxStateDirBytes:
		return "", fmt.Errorf("SMB cannot keep its state in %q: Samba's sockets need a path of at most %d bytes; "+
			"choose a shorter --data-dir", path, maxStateDirBytes)
	}
	dir := stateDir(path)
	entries, _ := os.ReadDir(path) // A real failure shows when the directory is created below.
	for _, entry := range entries {
		if err := os.RemoveAll(dir.path(entry.Name())); err != nil {
			return "", err
		}
	}
	// smbd reads "shares", "space" and "snapshots" as the client's user. Samba requires mode 0755 on its own directory.
	for _, sub := range []struct {
		name string
		mode fs.FileMode
	}{
		{"", 0o711}, {"shares", 0o711}, {"space", 0o711}, {"snapshots", 0o711}, {"samba", 0o755},
		{"private", 0o700}, {"clients", 0o700}, {"connects", 0o700}, {"pipes", 0o700}, {"pipes/np", 0o700},
	} {
		if err := os.MkdirAll(dir.path(sub.name), sub.mode); err != nil {
			return "", err
		}
		if err := os.Chmod(dir.path(sub.name), sub.mode); err != nil {
			return "", err
		}
	}
	return dir, nil
}

func (f stateDir) writeHook(guard deviceGuard) error {
	return f.write(f.path("hook"), "device_guard="+string(guard)+"\n"+hookScript, 0o600)
}

func (f stateDir) path(names ...string) string {
	return filepath.Join(append([]string{string(f)}, names...)...)
}

// snapshots returns the path of a volume's [snapshotDir].
func (f stateDir) snapshots(id store.ID) string { return f.path("snapshots", id.String()) }

func (f stateDir) clientConf(alias string) string { return f.path("clients", alias+".conf") }

// generation is a counter that is used as each written file's mtime. Samba and nss_wrapper reread a file only if its
// mtime has changed, and some versions compare only the seconds.
var generation atomic.Int64

// write replaces a file atomically. It does not sync, since every start writes the file again.
func (f stateDir) write(path, text string, mode fs.FileMode) error {
	next, stamp := path+".new", time.Unix(generation.Add(1), 0)
	err := os.WriteFile(next, []byte(text), mode)
	if err == nil {
		err = errors.Join(os.Chmod(next, mode), os.Chtimes(next, stamp, stamp))
	}
	if err == nil {
		err = os.Rename(next, path)
	}
	if err != nil {
		return fmt.Errorf("write Samba's settings: %w", err)
	}
	return nil
}

func (f stateDir) link(id store.ID, target string) error {
	path := f.path("shares", id.String())
	return errors.Join(os.RemoveAll(path), os.Symlink(target, path))
}

// removeVolume removes a volume's files from the state directory.
func (f stateDir) removeVolume(id store.ID) (err error) {
	for _, sub := range []string{"shares", "space"} {
		err = errors.Join(err, os.RemoveAll(f.path(sub, id.String())))
	}
	return err
}

// writeSpace writes the script that is a volume's `dfree command`. Samba passes it no argument that identifies the
// volume, so each volume has its own.
func (f stateDir) writeSpace(id store.ID, totalBytes, freeBytes int64) error {
	const unit = 1024
	freeBytes = max(freeBytes, unit) // Samba treats 0 as a failure, and reports a default.
	script := fmt.Sprintf("#!/bin/sh\necho %d %d %d\n", totalBytes/unit, freeBytes/unit, unit)
	return f.write(f.path("space", id.String()), script, 0o755)
}

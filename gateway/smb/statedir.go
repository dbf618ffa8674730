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

// maxStateDirBytes leaves room in a Unix socket's 107 bytes for Samba's "/private/msg.sock/PID".
const maxStateDirBytes = 80

// plainPath matches what stays itself in smb.conf, and between single quotes in a shell.
var plainPath = regexp.MustCompile(`^[^\pC%'"\\$ ]+( [^\pC%'"\\$ ]+)*$`)

// folder is the state folder. Its path is the only one that smb.conf holds: volumes are behind symlinks.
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
	entries, _ := os.ReadDir(path) // If it can't be read, it can't be made either.
	for _, entry := range entries {
		if err := os.RemoveAll(dir.path(entry.Name())); err != nil {
			return "", err
		}
	}
	// smbd reaches the shares and their space as the client's user. Samba insists on 0755 for its own.
	for _, sub := range []struct {
		name string
		mode fs.FileMode
	}{
		{"", 0o711}, {"shares", 0o711}, {"space", 0o711}, {"samba", 0o755},
		{"private", 0o700}, {"clients", 0o700}, {"connects", 0o700},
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

func (f stateDir) clientConf(alias string) string { return f.path("clients", alias+".conf") }

// generation stands in for the time of the last write. Samba and nss_wrapper read a file again only if its
// mtime has changed, and some versions compare whole seconds.
var generation atomic.Int64

// write replaces a file in one step. It needs no sync, since the next start writes it again.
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

// forget removes all that the folder holds of a volume.
func (f stateDir) forget(id store.ID) (err error) {
	for _, sub := range []string{"shares", "space"} {
		err = errors.Join(err, os.RemoveAll(f.path(sub, id.String())))
	}
	return err
}

// writeSpace writes a volume's `dfree command`, which can take no argument of ours.
func (f stateDir) writeSpace(id store.ID, totalBytes, freeBytes int64) error {
	const unit = 1024
	freeBytes = max(freeBytes, unit) // Samba takes 0 for no answer, and makes one up.
	return f.write(f.path("space", id.String()), fmt.Sprintf("#!/bin/sh\necho %d %d %d\n", totalBytes/unit, freeBytes/unit, unit), 0o755)
}

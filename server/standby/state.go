package standby

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"stowage.dev/stowage/store/durable"
)

const (
	formatVersion = 1
	memberSuffix  = ".host"
	sectorBytes   = 512
	maxFileBytes  = 64 << 10
)

// owner records which host was active last. Only the holder of the lock writes it.
type owner struct {
	Host    string `json:"host"`
	Running bool   `json:"running"` // A clean stop clears it.
}

// member is a host's heartbeat. Its file exists from before the host first tries the lock until after it has released
// it, and a crash leaves the file behind.
type member struct {
	Host    string `json:"host"`
	Beats   int64  `json:"beats"`
	Active  bool   `json:"active,omitempty"`
	Problem string `json:"problem,omitempty"` // Why its last attempt to take over failed.
}

type versioned[T owner | member] struct {
	Version int `json:"version"`
	Content T   `json:"content"`
}

// stateDir is the directory that holds the owner's record and the heartbeats.
type stateDir string

func stateDirOf(dataDir string) stateDir { return stateDir(filepath.Join(dataDir, "standby")) }

func (d stateDir) ownerPath() string { return filepath.Join(string(d), "active.json") }

func (d stateDir) memberPath(host string) string {
	return filepath.Join(string(d), url.PathEscape(host)+memberSuffix)
}

// loadOwner returns the zero owner if no host has been active yet.
func (d stateDir) loadOwner() (owner, error) {
	last, err := load[owner](d.ownerPath())
	if err = ignoreMissing(err); err != nil {
		return owner{}, fmt.Errorf("%w. Stowage cannot tell which host to fence; "+
			"make sure that no other host is serving, and delete that file", err)
	}
	return last, nil
}

func (d stateDir) saveOwner(record owner) error {
	if err := overwrite(d.ownerPath(), record, true); err != nil {
		return err
	}
	return durable.SyncDir(string(d))
}

// otherMembers lists the hosts that have joined, except the given one. A heartbeat that can't be read has only its
// Host.
func (d stateDir) otherMembers(except string) ([]member, error) {
	entries, err := os.ReadDir(string(d))
	var members []member
	for _, entry := range entries {
		escaped, isMember := strings.CutSuffix(entry.Name(), memberSuffix)
		if host, err := url.PathUnescape(escaped); err == nil && isMember && host != except {
			found, _ := load[member](d.memberPath(host))
			found.Host = host
			members = append(members, found)
		}
	}
	return members, ignoreMissing(err)
}

// overwrite replaces a file's content in place, so that a takeover needs no free space. The record of the active host
// fits in one sector, and a power cut therefore leaves either the old record or the new.
func overwrite[T owner | member](path string, content T, sync bool) error {
	data, err := json.Marshal(versioned[T]{formatVersion, content})
	if err != nil {
		return err
	}
	data = append(data, bytes.Repeat([]byte{' '}, sectorBytes-1-len(data)%sectorBytes)...)
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	written, err := file.Write(append(data, '\n'))
	if err == nil {
		err = file.Truncate(int64(written))
	}
	if err == nil && sync {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

func load[T owner | member](path string) (content T, err error) {
	file, err := os.Open(path)
	if err != nil {
		return content, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes))
	if err != nil || len(data) == 0 { // An empty file's writer crashed before it had done anything else.
		return content, err
	}
	var stored versioned[T]
	switch err := json.Unmarshal(data, &stored); {
	case stored.Version > formatVersion:
		return content, fmt.Errorf("%s was written by a newer version of Stowage (format %d); upgrade this host",
			path, stored.Version)
	case err != nil || stored.Version < 1:
		return content, fmt.Errorf("%s is damaged", path)
	}
	return stored.Content, nil
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// RequireUnused fails if servers with --standby use a data directory, or have crashed while they did. A server without
// it would neither fence them nor be fenced.
func RequireUnused(dataDir string) error {
	dir := stateDirOf(dataDir)
	members, err := dir.otherMembers("")
	if len(members) > 0 {
		return fmt.Errorf("host %q uses the data directory %s with --standby, so this server needs --standby too; "+
			"to do without, stop every server that uses it, and delete %s", members[0].Host, dataDir, dir)
	}
	return err
}

// ActiveHost returns the host that has last taken over a data directory and has not stopped cleanly, or "".
func ActiveHost(dataDir string) string {
	if last, _ := stateDirOf(dataDir).loadOwner(); last.Running {
		return last.Host
	}
	return ""
}

// Problem says why a host that waits for a data directory has not taken it over, or returns "".
func Problem(dataDir string) string {
	members, _ := stateDirOf(dataDir).otherMembers("")
	for _, found := range members {
		if found.Problem != "" {
			return fmt.Sprintf("host %q is not taking over: %s", found.Host, found.Problem)
		}
	}
	return ""
}

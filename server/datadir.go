package server

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"stowage.dev/stowage/api/client"
	"stowage.dev/stowage/server/standby"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/durable"
	"stowage.dev/stowage/store/filelock"
	"stowage.dev/stowage/store/inventory"
	"stowage.dev/stowage/store/pool"
)

// Files in the data directory.
const (
	lockFile     = "lock"
	identityFile = "appliance.json"
	clientFile   = "client.json"
)

const (
	dataDirVersion = 1
	// Samba's users must traverse the directory to reach the default pool. Each file in it has a strict mode.
	dataDirMode = 0o711
)

// ErrNotRunning is the error of [ReadLocal] when no server holds the data directory.
var ErrNotRunning = errors.New("no server is running")

// lockDataDir creates the directory if necessary, and locks other servers out until the appliance stops. With
// --standby, the lock is held already.
func (a *Appliance) lockDataDir() error {
	if a.standby != nil {
		return nil
	}
	dir := a.config.DataDir
	var file *os.File
	err := durable.MkdirAll(dir, dataDirMode)
	if err == nil {
		file, err = os.OpenFile(filepath.Join(dir, lockFile), os.O_RDWR|os.O_CREATE, 0o600)
	}
	if err != nil {
		return fmt.Errorf("the data directory %s cannot be used (%w); run as its owner, "+
			"or choose another with --data-dir", dir, err)
	}
	a.onClose("the data directory's lock", func() error { return filelock.Close(file) })
	if err := filelock.TryLock(file); errors.Is(err, filelock.ErrHeld) {
		return fmt.Errorf("the data directory %s is in use: another server holds its lock; stop that one, "+
			"or choose another directory with --data-dir", dir)
	} else if err != nil {
		return fmt.Errorf("the data directory %s cannot be locked (%w); "+
			"put it on a local filesystem with --data-dir", dir, err)
	}
	return standby.RequireUnused(dir)
}

// openInventory uses a rollback journal wherever another host may open the inventory next, as under Pacemaker too.
func (a *Appliance) openInventory() (*inventory.DB, error) {
	mount, err := pool.MountOf(a.config.DataDir)
	if err != nil {
		return nil, err
	}
	a.dataDirFilesystem = mount.FSType
	path := filepath.Join(a.config.DataDir, inventory.FileName)
	if a.standby != nil || pool.IsSharedFilesystem(mount.FSType) {
		return inventory.OpenShared(path)
	}
	return inventory.Open(path)
}

type identity struct {
	Version int      `json:"version"` // Of the data directory's layout.
	ID      store.ID `json:"id"`
}

// loadIdentity returns the appliance's ID, and whether this is its first start.
func loadIdentity(dir string) (id store.ID, first bool, err error) {
	path := filepath.Join(dir, identityFile)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		id = store.NewID()
		return id, true, saveJSON(path, identity{Version: dataDirVersion, ID: id})
	}
	var saved identity
	if err == nil {
		err = json.Unmarshal(text, &saved)
	}
	switch {
	case saved.Version > dataDirVersion:
		return id, false, fmt.Errorf("the data directory %s was written by a newer version of Stowage (format %d); "+
			"run that version", dir, saved.Version)
	case err != nil:
		return id, false, fmt.Errorf("%s cannot be read (%w); remove it, and the appliance takes a new ID", path, err)
	}
	return saved.ID, false, nil
}

// Local holds what a process on the appliance needs to call the API as an admin.
type Local struct {
	Server string `json:"server"`
	Token  string `json:"token"`
	CA     string `json:"ca"` // PEM; empty over plain HTTP.
}

// Config returns l as api/client takes it.
func (l Local) Config() client.Config {
	return client.Config{Server: l.Server, Token: l.Token, CA: []byte(l.CA)}
}

// ReadLocal returns the address and token that the server has saved in its data directory. It fails once that server
// has stopped, since anyone could be listening on its port by then.
func ReadLocal(dir string) (Local, error) {
	var locked bool
	file, err := os.Open(filepath.Join(dir, lockFile))
	if err == nil {
		locked, err = filelock.HeldByOther(file)
		err = errors.Join(err, file.Close())
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Local{}, err
	}
	if !locked {
		if problem := standby.Problem(dir); problem != "" {
			return Local{}, fmt.Errorf("no host is active, and %s", problem)
		}
		return Local{}, fmt.Errorf("%w in the data directory %s", ErrNotRunning, dir)
	}
	local, err := loadLocal(dir)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("the server in the data directory %s is still starting, or has --api off; see its log", dir)
	}
	if err == nil {
		err = requireReachableFromHere(dir, local)
	}
	return local, err
}

func loadLocal(dir string) (local Local, err error) {
	path := filepath.Join(dir, clientFile)
	text, err := os.ReadFile(path)
	if err != nil {
		return local, err
	}
	if err := json.Unmarshal(text, &local); err != nil {
		return local, fmt.Errorf("%s is damaged (%w); the server rewrites it when it starts", path, err)
	}
	return local, nil
}

// saveJSON skips the write if the file is already correct, so that a restart needs no free space.
func saveJSON[T identity | Local](path string, value T) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	text = append(text, '\n')
	if saved, err := os.ReadFile(path); err == nil && bytes.Equal(saved, text) {
		return nil
	}
	return durable.WriteFile(path, text, 0o600)
}

// saveLocal removes the file if it can't be replaced, because an outdated one would send the admin token to a port that
// anyone may hold. On a full disk, the removal also frees space for a second attempt.
func saveLocal(dir string, local Local) error {
	path := filepath.Join(dir, clientFile)
	err := saveJSON(path, local)
	if err != nil && os.Remove(path) == nil {
		return saveJSON(path, local)
	}
	return err
}

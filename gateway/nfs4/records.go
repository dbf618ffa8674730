package nfs4

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/durable"
)

const (
	formatVersion = 1
	identityFile  = "server.json"
	recordSuffix  = ".client"
)

var errNewerFormat = errors.New("a newer Stowage wrote it; run that version again")

// versioned opens every file of the state directory.
type versioned struct {
	Version int `json:"version"`
}

// identity tells clients that this is the server they knew before a restart: RFC 8881, 2.10.4 and 2.10.5.
type identity struct {
	versioned
	Owner string `json:"owner"`
	Scope string `json:"scope"`
}

// record lets one client reclaim its state on one volume after a restart. The record is synced before the server
// answers the client's first OPEN on the volume or, after a revocation, its first LOCK. It is durably removed before
// any of the client's opens or locks is given to another client. That order prevents both edge conditions of RFC 8881,
// 8.4.3.
type record struct {
	versioned
	Address    netip.Addr    `json:"address"`
	Privileged bool          `json:"privileged"`
	Owner      []byte        `json:"owner"`
	Volume     store.ID      `json:"volume"`
	Lease      time.Duration `json:"lease_ns"` // The client renews at this pace until it learns of the restart.

	name string // Of its file.
}

func (r *record) client() clientKey {
	return clientKey{origin{r.Address, r.Privileged}, string(r.Owner)}
}

// stateDir is the directory of what must outlive the process.
type stateDir string

// identity reads the server's identity, or makes the directory and a new one.
func (d stateDir) identity() (identity, error) {
	var id identity
	err := d.read(identityFile, &id)
	if !errors.Is(err, fs.ErrNotExist) {
		return id, err
	}
	if err := durable.MkdirAll(string(d), 0o700); err != nil {
		return id, err
	}
	name := "stowage-" + rand.Text()
	id = identity{versioned{formatVersion}, name, name}
	return id, d.write(identityFile, id)
}

// records reads the client records. A damaged one costs one client its reclaim, so it is dropped and does
// not keep the server from starting.
func (d stateDir) records(log *slog.Logger) ([]*record, error) {
	entries, err := os.ReadDir(string(d))
	if err != nil {
		return nil, err
	}
	var records, damaged []*record
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), recordSuffix) {
			continue
		}
		r := &record{name: entry.Name()}
		switch err := d.read(r.name, r); {
		case errors.Is(err, errNewerFormat):
			return nil, err
		case err != nil:
			log.Warn("dropping a damaged NFS client record; that client cannot reclaim its locks", "error", err)
			damaged = append(damaged, r)
		default:
			records = append(records, r)
		}
	}
	return records, d.remove(damaged...)
}

func newRecord(client clientKey, volume store.ID, lease time.Duration) *record {
	return &record{
		versioned: versioned{formatVersion}, name: rand.Text() + recordSuffix,
		Address: client.address, Privileged: client.privileged, Owner: []byte(client.owner),
		Volume: volume, Lease: lease,
	}
}

// add stores a record. If it fails, it leaves none behind.
func (d stateDir) add(r *record) error {
	if err := d.write(r.name, r); err != nil {
		return errors.Join(err, d.remove(r))
	}
	return nil
}

// remove deletes records so that no power cut brings them back.
func (d stateDir) remove(records ...*record) error {
	if len(records) == 0 {
		return nil
	}
	var failures []error
	for _, r := range records {
		if err := os.Remove(d.path(r.name)); !errors.Is(err, fs.ErrNotExist) {
			failures = append(failures, err)
		}
	}
	return errors.Join(append(failures, durable.SyncDir(string(d)))...)
}

func (d stateDir) path(name string) string { return filepath.Join(string(d), name) }

func (d stateDir) read(name string, into interface{ version() int }) error {
	text, err := os.ReadFile(d.path(name))
	if err != nil {
		return err
	}
	err = json.Unmarshal(text, into)
	switch version := into.version(); {
	case version > formatVersion:
		return fmt.Errorf("%s has format %d: %w", d.path(name), version, errNewerFormat)
	case err != nil || version < 1:
		return fmt.Errorf("%s is damaged; remove it, and NFS clients will lose only their locks", d.path(name))
	}
	return nil
}

func (d stateDir) write(name string, value interface{ version() int }) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return durable.WriteFile(d.path(name), text, 0o600)
}

func (v versioned) version() int { return v.Version }

package pool

import (
	"crypto/sha256"
	"errors"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/snapshot"
)

// A power cut can keep a write but lose the update of its file's ctime. So a snapshot of a file volume trusts only
// timestamps that were read in the same timestamp epoch, which is a random value that passes from one run to the next
// only through a clean close.

const timestampsName = "stowage-timestamps.json"

// savedTimestamps exists only while the pool is cleanly closed.
type savedTimestamps struct {
	Epoch snapshot.Version `json:"epoch"`
}

func (savedTimestamps) formatVersion() int { return 1 }

type timestampEpoch struct {
	value snapshot.Version // It does not change once the pool is open.
	used  atomic.Bool      // A snapshot may refer to the value.
}

// openTimestamps continues the epoch that a clean close has saved, or else begins a new one.
func (p *Pool) openTimestamps() error {
	record := p.record(p.info.Path, timestampsName)
	saved, err := load[savedTimestamps](record)
	p.timestamps.value = snapshot.NewVersion()
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err := record.remove(); err != nil {
		return err
	}
	if err == nil {
		p.timestamps.value = saved.Epoch
		p.timestamps.used.Store(true)
	}
	return nil
}

// saveTimestamps ends a run cleanly. If it fails, the next snapshots only have to compare their data.
func (p *Pool) saveTimestamps() {
	p.mu.Lock()
	idle := len(p.slots) == 0
	p.mu.Unlock()
	if idle && p.timestamps.used.Load() && unix.Syncfs(int(p.marker.Fd())) == nil {
		_ = save(p.record(p.info.Path, timestampsName), savedTimestamps{p.timestamps.value})
	}
}

// timestampEpochOf returns the epoch of a volume's timestamps.
func (p *Pool) timestampEpochOf(m Manifest) snapshot.Version {
	p.timestamps.used.Store(true)
	if m.AdoptedPath == "" {
		return p.timestamps.value
	}
	// An adopted directory may be on another filesystem, and is written while the pool is closed.
	digest := sha256.Sum256(append([]byte(store.BootID()), p.timestamps.value[:]...))
	return snapshot.Version(digest[:])
}

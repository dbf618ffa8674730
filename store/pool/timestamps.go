package pool

import (
	"crypto/sha256"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/snapshot"
)

// A power cut can keep a write but lose the update of its file's ctime. So a snapshot of a file volume trusts only
// timestamps that were read in the same timestamp epoch, which is a random value that is kept across a clean close of
// the pool, and replaced after a crash. It is unrelated to the pool epoch.

const timestampsName = "stowage-timestamps.json"

// savedTimestamps exists only while the pool is cleanly closed.
type savedTimestamps struct {
	Epoch    snapshot.Version `json:"epoch"`
	ClosedAt time.Time        `json:"closed_at"`
}

func (savedTimestamps) formatVersion() int { return 1 }

type timestampEpoch struct {
	used atomic.Bool // A snapshot may refer to the value.

	mu     sync.Mutex // Guards the rest.
	value  snapshot.Version
	offset time.Duration // The last result of wallClockOffset.
}

var processStart = time.Now()

// wallClockOffset returns by how much the clock has been set forward since the process started.
func wallClockOffset() time.Duration {
	now := time.Now()
	return now.Round(0).Sub(processStart.Round(0)) - now.Sub(processStart)
}

// current begins a new epoch if the clock has been set back, because a change can then repeat an earlier ctime.
func (e *timestampEpoch) current() snapshot.Version {
	e.mu.Lock()
	defer e.mu.Unlock()
	offset := wallClockOffset()
	if offset < e.offset-time.Second {
		e.value = snapshot.NewVersion()
	}
	e.offset = offset
	return e.value
}

// openTimestamps continues the epoch that a clean close has saved, or else begins a new one.
func (p *Pool) openTimestamps() error {
	record := p.record(p.info.Path, timestampsName)
	saved, err := load[savedTimestamps](record)
	p.timestamps.value, p.timestamps.offset = snapshot.NewVersion(), wallClockOffset()
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err := record.remove(); err != nil {
		return err
	}
	if err == nil && !time.Now().Before(saved.ClosedAt) {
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
		_ = save(p.record(p.info.Path, timestampsName), savedTimestamps{p.timestamps.current(), time.Now().UTC()})
	}
}

// timestampEpochOf returns the epoch of a volume's timestamps.
func (p *Pool) timestampEpochOf(m Manifest) snapshot.Version {
	p.timestamps.used.Store(true)
	epoch := p.timestamps.current()
	if m.AdoptedPath == "" {
		return epoch
	}
	// An adopted directory may be on another filesystem, and is written while the pool is closed.
	digest := sha256.Sum256(append([]byte(store.BootID()), epoch[:]...))
	return snapshot.Version(digest[:])
}

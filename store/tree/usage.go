package tree

import (
	"encoding/json"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

const usageVersion = 1

var errNewerUsage = errors.New("its usage count was saved by a newer version of Stowage; run that version")

// Record is a small file that is stored outside the volume's directory.
type Record interface {
	// Load returns what was last saved, or nil.
	Load() ([]byte, error)
	// Save replaces the record atomically and durably.
	Save([]byte) error
}

// savedUsage is the content of a [Record].
type savedUsage struct {
	Version int   `json:"version"`
	Bytes   int64 `json:"bytes"`
	Inodes  int64 `json:"inodes"`
	Exact   bool  `json:"exact"` // False while the tree is open, so that a crash leaves it false.
}

// loadUsage reads a saved count. A record that is missing or damaged gives an inexact count of zero, so that the volume
// is measured again.
func loadUsage(record Record) (savedUsage, error) {
	data, err := record.Load()
	if err != nil {
		return savedUsage{}, fmt.Errorf("read its usage count: %w", err)
	}
	var saved savedUsage
	err = json.Unmarshal(data, &saved)
	if saved.Version > usageVersion {
		return savedUsage{}, errNewerUsage
	}
	if err != nil || saved.Version != usageVersion || saved.Bytes < 0 || saved.Inodes < 0 {
		return savedUsage{}, nil
	}
	return saved, nil
}

func (s savedUsage) saveTo(record Record) error {
	data, err := json.Marshal(s)
	if err == nil {
		err = record.Save(data)
	}
	if err != nil {
		return fmt.Errorf("save the usage count: %w", err)
	}
	return nil
}

// SavedUsage returns the last count of a volume that is not open.
func SavedUsage(record Record) (Usage, error) {
	saved, err := loadUsage(record)
	return Usage{Bytes: saved.Bytes, Inodes: saved.Inodes}, err
}

// SaveUsage records the exact count of a volume that is not open, as after a clone or a restore.
func SaveUsage(record Record, usage Usage) error {
	return savedUsage{Version: usageVersion, Bytes: usage.Bytes, Inodes: usage.Inodes, Exact: true}.saveTo(record)
}

// InvalidateUsage marks the saved count of a closed volume as inexact, so that the volume is measured when it is next
// opened.
func InvalidateUsage(record Record) error {
	saved, err := loadUsage(record)
	if err != nil || !saved.Exact {
		return err
	}
	saved.Exact = false
	return saved.saveTo(record)
}

func (m *meter) startCounting(record Record) error {
	m.counter = &counter{record: record}
	if record == nil {
		return nil
	}
	saved, err := loadUsage(record)
	if err != nil {
		return err
	}
	m.counter.saved = saved
	m.counter.add(Usage{Bytes: saved.Bytes, Inodes: saved.Inodes})
	m.counter.exact.Store(saved.Exact)
	m.saveCount(false)
	return nil
}

// saveCount saves the count if it has changed. A failure is only reported, and the next call tries again: a volume in a
// full pool must still open, so that its files can be deleted.
func (m *meter) saveCount(final bool) {
	c := m.counter
	if c == nil || c.record == nil {
		return
	}
	usage, err := m.usage()
	if err != nil {
		return // The tree has been stopped.
	}
	c.saving.Lock()
	defer c.saving.Unlock()
	next := savedUsage{Version: usageVersion, Bytes: usage.Bytes, Inodes: usage.Inodes, Exact: final && c.exact.Load()}
	if next == c.saved {
		return
	}
	if err := next.saveTo(c.record); err != nil {
		m.status.reportFault(err)
		return
	}
	c.saved = next
}

// Usage returns the volume's usage from its count or, under a project quota, from statfs.
func (t *Tree) Usage() (Usage, error) { return t.files.meter.usage() }

func (m *meter) usage() (Usage, error) {
	if m.counter == nil {
		space, err := m.filesystemSpace()
		return space.used, err
	}
	if err := m.status.checkStopped(); err != nil {
		return Usage{}, err
	}
	m.reconcileAll()
	usage := m.counter.load()
	// After a crash the count may lack some files, and deleting those makes it negative until the next usage scan.
	return Usage{Bytes: max(usage.Bytes, 0), Inodes: max(usage.Inodes, 0)}, nil
}

// Space is what df shows of a volume.
type Space struct {
	TotalBytes, FreeBytes   int64
	TotalInodes, FreeInodes int64
}

// Space returns the volume's limits and its free space. The free space is never more than the pool's.
func (t *Tree) Space() (Space, error) { return t.files.meter.space() }

func (m *meter) space() (Space, error) {
	fs, err := m.filesystemSpace()
	if err != nil {
		return Space{}, err
	}
	space, used, limits := fs.Space, fs.used, m.limits.Load()
	if m.counter != nil {
		if used, err = m.usage(); err != nil {
			return Space{}, err
		}
	}
	// If statfs shows a total above the limit, it describes the whole filesystem and not the project, so its usage is
	// not the volume's.
	narrow := func(total, free *int64, limit, used int64) {
		if m.counter == nil && *total > limit+limit/100 {
			used = 0
		}
		if *total == 0 { // btrfs has no limit on inodes.
			*free = limit
		}
		*total, *free = limit, min(*free, max(limit-used, 0))
	}
	if limits.Bytes > 0 {
		narrow(&space.TotalBytes, &space.FreeBytes, limits.Bytes, used.Bytes)
	}
	if limits.Inodes > 0 {
		narrow(&space.TotalInodes, &space.FreeInodes, limits.Inodes, used.Inodes)
	}
	return space, nil
}

type filesystemSpace struct {
	Space
	used Usage
}

// filesystemSpace returns the figures of statfs, which are those of the project if the directory has a quota.
func (m *meter) filesystemSpace() (filesystemSpace, error) {
	if err := m.status.checkStopped(); err != nil {
		return filesystemSpace{}, err
	}
	var fs unix.Statfs_t
	if err := unix.Fstatfs(m.location.fd, &fs); err != nil {
		return filesystemSpace{}, err
	}
	return filesystemSpace{
		Space: Space{
			TotalBytes: int64(fs.Blocks) * fs.Frsize, FreeBytes: int64(fs.Bavail) * fs.Frsize,
			TotalInodes: int64(fs.Files), FreeInodes: int64(fs.Ffree),
		},
		used: Usage{Bytes: int64(fs.Blocks-fs.Bfree) * fs.Frsize, Inodes: int64(fs.Files - fs.Ffree)},
	}, nil
}

package writecache

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/durable"
)

// Spool holds the faults that a pool could not store, since a pool that fails a disk's sync is likely to fail the
// sync of the record too. They move to the pool's record when it can next be saved. One spool serves all pools,
// and outlives them. Its zero value keeps faults in memory only.
type Spool struct {
	dir string // If set, it gets a copy of each entry, so that the entry survives a restart.

	mu      sync.Mutex // Guards entries. No I/O is done under it.
	entries map[store.ID]spoolEntry
}

type spoolEntry struct {
	encoded []byte
	onDisk  bool // The directory holds the same.
}

func (s *Spool) path(id store.ID) string { return filepath.Join(s.dir, id.String()) }

func (s *Spool) entry(id store.ID) spoolEntry {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.entries[id]
}

func (s *Spool) setEntry(id store.ID, entry spoolEntry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if entry.encoded == nil {
		delete(s.entries, id)
		return
	}
	if s.entries == nil {
		s.entries = map[store.ID]spoolEntry{}
	}
	s.entries[id] = entry
}

// OpenSpool returns a spool with the entries that dir holds. Reading them all now means that opening a disk never
// waits for that directory.
func OpenSpool(dir string) (*Spool, error) {
	s := &Spool{dir: dir}
	files, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, file := range files {
		if id, ok := store.ParseID(file.Name()); ok {
			encoded, err := os.ReadFile(s.path(id))
			if err != nil {
				return nil, err
			}
			s.setEntry(id, spoolEntry{encoded: encoded, onDisk: true})
		}
	}
	return s, nil
}

func (s *Spool) get(id store.ID) (faults, error) {
	r, _, err := decode(s.entry(id).encoded)
	return r.faults, err
}

// Remove drops the entry of a disk that no longer exists.
func (s *Spool) Remove(id store.ID) error { return s.put(id, faults{}) }

// put replaces a disk's entry, or removes it if there are no faults. Calls for one disk must not overlap.
func (s *Spool) put(id store.ID, unsaved faults) error {
	var encoded []byte
	if !unsaved.empty() {
		encoded = encode(&record{faults: unsaved})
	}
	if old := s.entry(id); string(old.encoded) == string(encoded) && (old.onDisk || encoded == nil) {
		return nil
	}
	s.setEntry(id, spoolEntry{encoded: encoded})
	if s.dir == "" {
		return nil
	}
	if encoded == nil {
		return s.removeFile(id)
	}
	err := durable.MkdirAll(s.dir, 0o700)
	if err == nil {
		err = durable.WriteFile(s.path(id), encoded, 0o600)
	}
	s.setEntry(id, spoolEntry{encoded: encoded, onDisk: err == nil})
	return err
}

func (s *Spool) removeFile(id store.ID) error {
	if err := os.Remove(s.path(id)); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return durable.SyncDir(s.dir)
}

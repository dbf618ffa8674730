package tree

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Many nodes list one directory at once when a job starts, and describing an entry takes four system calls.
// So a page of a listing is kept for a moment. A change through the tree outdates it at once. pageLife
// bounds how long it can hide one made on the appliance, and a shared tree keeps none.
const (
	pageLife       = time.Second
	maxKeptEntries = 16 << 10 // About 8 MiB if every name is of the longest.
)

// keptPages serves all trees, so that its size does not grow with their number.
var keptPages pageTable

type pageTable struct {
	mu      sync.Mutex // Guards the rest. A page does not change once it is here.
	pages   map[pageKey]*page
	entries int
}

type pageKey struct {
	tree   *Tree
	dir    Handle
	cookie uint64
	detail bool
}

// page is what one call of ReadDir has read: at least one entry, or the end.
type page struct {
	began    moment
	dirCtime unix.StatxTimestamp
	entries  []Entry
	eof      bool
}

// add returns the page with another entry, or nil if it is not to be kept. It accepts nil.
func (p *page) add(entry *Entry) *page {
	if p == nil || entry.Err != nil || len(p.entries) == maxKeptEntries {
		return nil
	}
	p.entries = append(p.entries, *entry)
	return p
}

// replay reports whether emit took every entry.
func (p *page) replay(emit func(*Entry) bool) bool {
	var lent Entry // A copy, since emit may change it.
	for _, lent = range p.entries {
		if !emit(&lent) {
			return false
		}
	}
	return true
}

// find returns the kept page of a directory if that still holds. If not, it may return a fresh one to fill.
func (k *pageTable) find(key pageKey, dir *node) (kept, fresh *page) {
	now := changeLog.now()
	var st unix.Statx_t
	if dir.tree.shared.Load() || stat(dir.fd, &st) != nil {
		return nil, nil
	}
	k.mu.Lock()
	kept, full := k.pages[key], k.entries >= maxKeptEntries
	k.mu.Unlock()
	changed := func(ino uint64) bool { return changeLog.changedSince(fileKey{dir.tree.place.device, ino}, kept.began) }
	switch {
	case kept != nil && kept.dirCtime == st.Ctime && !changed(dir.ino) &&
		(!key.detail || !slices.ContainsFunc(kept.entries, func(entry Entry) bool { return changed(entry.FileID) })):
		return kept, nil
	case full:
		return nil, nil
	}
	return nil, &page{began: now, dirCtime: st.Ctime}
}

// keep takes over a page. The first one sets the time at which all are forgotten.
func (k *pageTable) keep(key pageKey, p *page) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.pages == nil {
		k.pages = map[pageKey]*page{}
		time.AfterFunc(pageLife, k.forget)
	}
	if cost := len(p.entries) + 1; k.entries+cost <= maxKeptEntries {
		k.pages[key] = p
		k.entries += cost
	} else {
		k.entries = maxKeptEntries
	}
}

func (k *pageTable) forget() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.pages, k.entries = nil, 0
}

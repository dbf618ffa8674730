package tree

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Many clients list the same directory at once when a cluster job starts, and getting an entry's handle and attributes
// takes four system calls. So each page of a listing is cached briefly. A change through the tree invalidates it at
// once. A change made directly on the appliance stays hidden for at most pageLifetime. Listings of a volume with
// outside writers are never cached.
const (
	pageLifetime     = time.Second
	maxCachedEntries = 16 << 10 // About 8 MiB if every name has the maximum length.
)

// listingCache is shared by all trees, so that its memory does not grow with the number of volumes.
var listingCache pageTable

type pageTable struct {
	mu      sync.Mutex // Guards the rest. A cached page is immutable.
	pages   map[pageKey]*page
	entries int
}

type pageKey struct {
	files  *fileSet
	dir    Handle
	cookie uint64
	detail bool // The entries have handles and attributes.
}

// page holds the entries that one call of ReadDir has read. It has at least one entry, unless eof is set.
type page struct {
	began    statStart           // Taken before the entries were read. A later change invalidates the page.
	dirCtime unix.StatxTimestamp // The directory's ctime at that moment.
	entries  []Entry
	eof      bool
}

// add appends an entry and returns the page, or returns nil if the page can't be cached. It accepts nil.
func (p *page) add(entry *Entry) *page {
	if p == nil || entry.Err != nil || len(p.entries) == maxCachedEntries {
		return nil
	}
	p.entries = append(p.entries, *entry)
	return p
}

// replay passes the page's entries to emit, and reports whether emit accepted them all.
func (p *page) replay(emit func(*Entry) bool) bool {
	var entry Entry // A copy, since emit may change it.
	for _, entry = range p.entries {
		if !emit(&entry) {
			return false
		}
	}
	return true
}

// find returns a cached page if it is still valid. Otherwise it returns an empty page for the caller to fill, or
// neither if the page can't be cached.
func (k *pageTable) find(key pageKey, dir *node) (cached, fresh *page) {
	now := changeLog.now()
	var st unix.Statx_t
	if dir.files.status.outsideWriters.Load() || stat(dir.fd, &st) != nil {
		return nil, nil
	}
	k.mu.Lock()
	cached, full := k.pages[key], k.entries >= maxCachedEntries
	k.mu.Unlock()
	changed := func(ino uint64) bool {
		return changeLog.changedSince(fileKey{dir.files.location.device, ino}, cached.began)
	}
	switch {
	case cached != nil && cached.dirCtime == st.Ctime && !changed(dir.ino) &&
		(!key.detail || !slices.ContainsFunc(cached.entries, func(entry Entry) bool { return changed(entry.FileID) })):
		return cached, nil
	case full:
		return nil, nil
	}
	return nil, &page{began: now, dirCtime: st.Ctime}
}

// put caches a page. The whole cache is cleared pageLifetime after its first page was added.
func (k *pageTable) put(key pageKey, p *page) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.pages == nil {
		k.pages = map[pageKey]*page{}
		time.AfterFunc(pageLifetime, k.forget)
	}
	if cost := len(p.entries) + 1; k.entries+cost <= maxCachedEntries {
		k.pages[key] = p
		k.entries += cost
	} else {
		k.entries = maxCachedEntries
	}
}

func (k *pageTable) forget() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.pages, k.entries = nil, 0
}

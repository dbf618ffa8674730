package pool

import (
	"errors"
	"sync"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/disk"
	"stowage.dev/stowage/store/writecache"
)

// writeCacheName is the record of a disk's write cache, in the volume's directory.
const writeCacheName = "write-cache"

// CacheOptions configure the write caches of a pool's disks. All pools of an appliance get the same options.
type CacheOptions struct {
	// Spool holds the faults that the pool can't store. If it is nil, they last only until the pool is closed.
	Spool *writecache.Spool
	// ForceWritethrough makes every disk writethrough, whatever its manifest says.
	ForceWritethrough bool
}

// cacheStatuses holds the last known status of the disks' write caches. A disk with no session, no dirty mark and no
// fault has no entry, so an idle disk costs no memory.
type cacheStatuses struct {
	spool writecache.Spool // Used if the options have none.

	mu   sync.Mutex // Guards byID. No I/O is done under it.
	byID map[store.ID]writecache.Status
}

func (c *cacheStatuses) set(id store.ID, status writecache.Status) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !status.Dirty && len(status.LoggedIn) == 0 && len(status.Faults) == 0 {
		delete(c.byID, id)
		return
	}
	if c.byID == nil {
		c.byID = map[store.ID]writecache.Status{}
	}
	c.byID[id] = status
}

// ForcesWritethrough reports whether [CacheOptions.ForceWritethrough] is set.
func (p *Pool) ForcesWritethrough() bool { return p.options.Caches.ForceWritethrough }

func (p *Pool) wantsWriteback(m Manifest) bool {
	return m.Writeback && !p.ForcesWritethrough()
}

func (p *Pool) cacheOptions(m Manifest) writecache.Options {
	options := writecache.Options{
		ID: m.ID, Storage: p.record(p.volumeDir(m.ID), writeCacheName), Spool: p.options.Caches.Spool,
		Writeback: p.wantsWriteback(m), OnChange: func(status writecache.Status) { p.caches.set(m.ID, status) },
	}
	if options.Spool == nil {
		options.Spool = &p.caches.spool
	}
	return options
}

// cacheOptions returns options that follow the disk when it moves to another pool.
func (o *Opened) cacheOptions(m Manifest) writecache.Options {
	options := o.pool().cacheOptions(m)
	options.Storage = MovableRecord{o, writeCacheName}
	options.OnChange = func(status writecache.Status) {
		o.recordsMu.RLock()
		defer o.recordsMu.RUnlock()
		o.pool().caches.set(m.ID, status)
	}
	return options
}

// openImage is the content of an open block volume.
type openImage struct {
	*disk.Disk
	cache *writecache.Cache
}

// apply ignores the error: the cache reports a failed sync to OnFault, and retries a failed save of its record.
func (i openImage) apply(p *Pool, m Manifest) { _ = i.cache.SetWriteback(p.wantsWriteback(m)) }

func (i openImage) Close() error { return i.cache.Close() }

// CacheStatus returns the last known status of a disk's write cache. It does no I/O. For a disk that has not been
// opened since the pool was, call [Pool.LoadCacheStatus] first.
func (p *Pool) CacheStatus(m Manifest) writecache.Status {
	p.caches.mu.Lock()
	defer p.caches.mu.Unlock()
	return p.caches.byID[m.ID].WithMode(p.wantsWriteback(m))
}

// LoadCacheStatus reads the record of a disk's write cache. If the record has a dirty mark, it opens the disk, which
// either flushes the cached writes or faults the initiators that lost them. It does nothing for a file volume.
func (p *Pool) LoadCacheStatus(m Manifest) error {
	if m.Type != Block {
		return nil
	}
	dirty, err := p.inspectCache(m)
	if err != nil || !dirty {
		return err
	}
	return p.WithCache(m, func(*writecache.Cache) error { return nil })
}

func (p *Pool) inspectCache(m Manifest) (dirty bool, err error) {
	s := p.lock(m.ID)
	defer p.unlockSlot(m.ID, s)
	if s.opened.Load() != nil { // An open cache keeps its status up to date.
		return false, nil
	}
	status, err := writecache.Inspect(p.cacheOptions(m))
	if errors.Is(err, writecache.ErrNewer) {
		return false, errorf(ErrNewer, "volume %q: %w", m.Name, err)
	} else if err != nil {
		return false, err
	}
	p.caches.set(m.ID, status)
	return status.Dirty, nil
}

// WithCache opens a block volume, if it is not open already, and calls use with its write cache.
func (p *Pool) WithCache(m Manifest, use func(*writecache.Cache) error) error {
	if m.Type != Block {
		return errorf(ErrUnsuitable, "volume %q is a file volume, and only a block volume has a write cache", m.Name)
	}
	opened, err := p.Acquire(m)
	if err != nil {
		return err
	}
	defer opened.Release()
	return use(opened.Cache)
}

// FaultLoggedIn is [writecache.Cache.FaultLoggedIn]. It does nothing for a file volume, and opens a disk only if some
// initiator is logged in.
func (p *Pool) FaultLoggedIn(m Manifest, reason string) error {
	if err := p.LoadCacheStatus(m); err != nil || len(p.CacheStatus(m).LoggedIn) == 0 {
		return err
	}
	return p.WithCache(m, func(cache *writecache.Cache) error { return cache.FaultLoggedIn(reason) })
}

// forgetCache drops what is kept outside the pool about a volume that has been removed.
func (p *Pool) forgetCache(m Manifest) error {
	p.caches.set(m.ID, writecache.Status{})
	return p.cacheOptions(m).Spool.Remove(m.ID)
}

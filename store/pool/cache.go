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

// writeCaches holds the last known status of the disks' write caches. A disk with no session, no dirty mark and no
// fault has no entry, so an idle disk costs no memory.
type writeCaches struct {
	options CacheOptions
	dir     *directory
	spool   writecache.Spool // Used if the options have none.

	mu   sync.Mutex // Guards byID. No I/O is done under it.
	byID map[store.ID]writecache.Status
}

func (c *writeCaches) set(id store.ID, status writecache.Status) {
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

func (c *writeCaches) status(m Manifest) writecache.Status {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.byID[m.ID].WithMode(c.wantsWriteback(m))
}

// forget drops what is kept outside the pool about a volume that has been removed.
func (c *writeCaches) forget(m Manifest) error {
	c.set(m.ID, writecache.Status{})
	return c.optionsFor(m).Spool.Remove(m.ID)
}

func (c *writeCaches) wantsWriteback(m Manifest) bool {
	return m.Writeback && !c.options.ForceWritethrough
}

func (c *writeCaches) optionsFor(m Manifest) writecache.Options {
	options := writecache.Options{
		ID: m.ID, Storage: c.dir.record(c.dir.volumeDir(m.ID), writeCacheName), Spool: c.options.Spool,
		Writeback: c.wantsWriteback(m), OnChange: func(status writecache.Status) { c.set(m.ID, status) },
	}
	if options.Spool == nil {
		options.Spool = &c.spool
	}
	return options
}

// cacheOptions returns options that follow the disk when it moves to another pool.
func (o *Opened) cacheOptions(m Manifest) writecache.Options {
	options := o.volumes().caches.optionsFor(m)
	options.Storage = MovableRecord{o, writeCacheName}
	options.OnChange = func(status writecache.Status) {
		o.recordsMu.RLock()
		defer o.recordsMu.RUnlock()
		o.volumes().caches.set(m.ID, status)
	}
	return options
}

// openImage is the content of an open block volume.
type openImage struct {
	*disk.Disk
	cache *writecache.Cache
}

// apply ignores the error: the cache reports a failed sync to OnFault, and retries a failed save of its record.
func (i openImage) apply(vs *Volumes, m Manifest) {
	_ = i.cache.SetWriteback(vs.caches.wantsWriteback(m))
}

func (i openImage) Close() error { return i.cache.Close() }

// ForcesWritethrough reports whether [CacheOptions.ForceWritethrough] is set.
func (vs *Volumes) ForcesWritethrough() bool { return vs.caches.options.ForceWritethrough }

// CacheStatus returns the last known status of a disk's write cache. It does no I/O. For a disk that has not been
// opened since the pool was, call [Volumes.LoadCacheStatus] first.
func (vs *Volumes) CacheStatus(m Manifest) writecache.Status { return vs.caches.status(m) }

// LoadCacheStatus reads the record of a disk's write cache. If the record has a dirty mark, it opens the disk, which
// either flushes the cached writes or faults the initiators that lost them. It does nothing for a file volume.
func (vs *Volumes) LoadCacheStatus(m Manifest) error {
	if m.Type != Block {
		return nil
	}
	dirty, err := vs.inspectCache(m)
	if err != nil || !dirty {
		return err
	}
	return vs.WithCache(m, func(*writecache.Cache) error { return nil })
}

func (vs *Volumes) inspectCache(m Manifest) (dirty bool, err error) {
	s := vs.slots.lock(m.ID)
	defer vs.slots.unlock(m.ID, s)
	if s.opened.Load() != nil { // An open cache keeps its status up to date.
		return false, nil
	}
	status, err := writecache.Inspect(vs.caches.optionsFor(m))
	if errors.Is(err, writecache.ErrNewer) {
		return false, errorf(ErrNewer, "volume %q: %w", m.Name, err)
	} else if err != nil {
		return false, err
	}
	vs.caches.set(m.ID, status)
	return status.Dirty, nil
}

// WithCache opens a block volume, if it is not open already, and calls use with its write cache.
func (vs *Volumes) WithCache(m Manifest, use func(*writecache.Cache) error) error {
	if m.Type != Block {
		return errorf(ErrUnsuitable, "volume %q is a file volume, and only a block volume has a write cache", m.Name)
	}
	opened, err := vs.Acquire(m)
	if err != nil {
		return err
	}
	defer opened.Release()
	return use(opened.Cache)
}

// FaultLoggedIn is [writecache.Cache.FaultLoggedIn]. It does nothing for a file volume, and opens a disk only if some
// initiator is logged in.
func (vs *Volumes) FaultLoggedIn(m Manifest, reason string) error {
	if err := vs.LoadCacheStatus(m); err != nil || len(vs.CacheStatus(m).LoggedIn) == 0 {
		return err
	}
	return vs.WithCache(m, func(cache *writecache.Cache) error { return cache.FaultLoggedIn(reason) })
}

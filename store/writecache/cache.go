// Package writecache decides when a disk's write may be acknowledged, and remembers which initiators may have
// lost acknowledged writes.
//
// In writethrough mode every write is flushed before it is acknowledged. In writeback mode a write may be
// acknowledged from the page cache, but only after a dirty mark has been synced: a record of the initiators that may
// have writes in the page cache. An initiator can't tell a reconnect from a reboot of its target, and never repeats a
// completed write. So when a sync fails, or a dirty mark is found after the page cache has been lost, those initiators
// are faulted: their I/O fails until they have logged out on all paths. A login never ends a fault.
//
// The sessions, the mark and the faults are stored in one record for each disk. docs/formats.md has its format.
package writecache

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/disk"
)

// defaultIdleInterval is how long a writeback disk must go without a cached write before it is flushed and its
// dirty mark is removed. That takes between one and two intervals.
const defaultIdleInterval = 2 * time.Second

// The values of Cache.admission.
const (
	admitNone   int32 = iota // Writes must be flushed before they are acknowledged.
	admitIdle                // The dirty mark is durable, and no write was cached in this interval.
	admitActive              // The dirty mark is durable, and a write was cached in this interval.
)

// Storage holds a disk's record.
type Storage interface {
	// Load returns what was last saved, or nil.
	Load() ([]byte, error)
	// Save replaces the record atomically and durably.
	Save([]byte) error
}

// Options configure a Cache.
type Options struct {
	ID        store.ID
	Storage   Storage
	Spool     *Spool
	Writeback bool // The mode that the administrator chose.
	// OnChange, if set, receives the status when the disk is opened and after each change. It must neither block
	// nor call the cache.
	OnChange func(Status)

	idleInterval time.Duration // Tests shorten it.
}

// Cache is the write cache of an open disk. Its methods are safe for concurrent use, apart from Close.
type Cache struct {
	options Options
	disk    *disk.Disk
	onFault func(error)
	closing chan struct{}
	flusher sync.WaitGroup

	// The I/O path reads these without a lock.
	enabled    atomic.Bool  // Writeback is in effect.
	admission  atomic.Int32 // Only a holder of mu raises it from admitNone.
	markWanted atomic.Bool  // A write was flushed only because there was no dirty mark.

	mu            sync.Mutex // Guards the rest. The record is saved under it, but the disk is never flushed.
	wantWriteback bool
	record        record
	encoded       []byte // The record as it was last loaded or saved.
	unsaved       bool   // Storage has an older record.
	marks         uint64 // Counts the times that admission was raised from admitNone.
	markFailed    bool   // A failure to store the dirty mark has been reported.
	connected     map[*Session]struct{}
}

// Open opens a disk together with its write cache. If the record has a dirty mark and the page cache has not
// survived, it faults the initiators that the mark names. New faults are reported to image.OnFault.
func Open(image disk.Options, options Options) (*Cache, error) {
	loaded, current, err := load(options)
	if err != nil {
		return nil, err
	}
	c := &Cache{
		options: options, onFault: image.OnFault, closing: make(chan struct{}),
		wantWriteback: options.Writeback, record: loaded, unsaved: !current, connected: map[*Session]struct{}{},
	}
	c.encoded = encode(&c.record)
	if c.onFault == nil {
		c.onFault = func(error) {}
	}
	image.OnSyncFailure = c.syncFailed
	if c.disk, err = disk.Open(image); err != nil {
		return nil, err
	}
	_ = c.update(func(r *record) { // A record that can't be saved now is saved by flushWhenIdle.
		if r.All != nil && !current {
			c.onFault(faultError(everyInitiator, r.All.Reason))
		}
		if r.Dirty != nil && (r.Dirty.BootID != store.BootID() || !c.disk.CacheTagged()) {
			c.faultLocked("its write cache was lost in a reboot, a remount or a move to another host")
		}
	})
	c.flusher.Go(c.flushWhenIdle)
	return c, nil
}

// Disk returns the open disk. Close the cache, and not the disk.
func (c *Cache) Disk() *disk.Disk { return c.disk }

// Close flushes and closes the disk. Every session must have ended.
func (c *Cache) Close() error {
	close(c.closing)
	c.flusher.Wait()
	flushErr := c.disk.Close()
	// If the save fails, the faults are in the spool, and a dirty mark that remains can only cause a needless fault.
	_ = c.update(func(r *record) {
		if r.Dirty != nil && flushErr != nil {
			c.faultLocked(fmt.Sprintf("its write cache could not be flushed (%v)", flushErr))
		}
		r.Dirty = nil
	})
	return flushErr
}

// SetWriteback changes the mode. Writethrough is in effect when the call returns, and the cache has been flushed.
// Writeback takes effect only once no initiator is logged in, because Linux keeps the WCE bit that it first read,
// and sends no flushes to a disk that reported no cache.
func (c *Cache) SetWriteback(writeback bool) error {
	c.mu.Lock()
	c.wantWriteback = writeback
	if !writeback {
		c.admission.Store(admitNone)
	}
	c.mu.Unlock()
	return errors.Join(c.flushAndUnmark(), c.update(func(*record) {}))
}

// FaultAll faults every initiator, including those that the disk has never seen. Use it when the disk's contents
// may be older than what some initiator wrote. The reason completes "the disk may have lost writes, because ...".
func (c *Cache) FaultAll(reason string) error {
	return c.update(func(r *record) {
		r.All = &faultAll{cause: newCause(reason)}
		c.onFault(faultError(everyInitiator, reason))
	})
}

// FaultLoggedIn faults the initiators that have not logged out, whether they are connected or not. Use it when the
// disk's contents have been replaced. The reason is as for [Cache.FaultAll].
func (c *Cache) FaultLoggedIn(reason string) error {
	return c.update(func(r *record) {
		initiators := r.status().LoggedIn
		for _, initiator := range initiators {
			r.add(initiator, newCause(reason))
		}
		c.onFault(faultError(describe(initiators), reason))
	})
}

// ClearFaults ends every fault, and forgets the sessions that lost their connection and never logged out.
func (c *Cache) ClearFaults() error {
	return c.update(func(r *record) {
		r.faults = faults{}
		r.removeSessions(func(id sessionID) bool { return !c.isConnectedLocked(id) })
	})
}

// Forget treats the disconnected sessions of an initiator as logged out. The caller must know that the initiator
// has stopped using the disk.
func (c *Cache) Forget(initiator string) error {
	initiator = normalize(initiator)
	return c.update(func(r *record) {
		r.removeSessions(func(id sessionID) bool { return id.Initiator == initiator && !c.isConnectedLocked(id) })
		r.releaseIfLoggedOut(initiator)
	})
}

// update changes the record, applies it to the I/O path, and saves it if it differs. The change takes effect in memory
// even if the save fails.
func (c *Cache) update(change func(*record)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.updateLocked(change)
}

func (c *Cache) updateLocked(change func(*record)) error {
	r := &c.record
	change(r)
	r.chooseMode(c.wantWriteback)
	c.enabled.Store(r.Writeback)
	for session := range c.connected {
		session.faulted.Store(r.affect(session.id.Initiator))
	}
	var err error
	if encoded := encode(r); c.unsaved || !bytes.Equal(encoded, c.encoded) {
		c.encoded = encoded
		err = c.saveLocked(encoded)
	}
	if c.options.OnChange != nil {
		c.options.OnChange(r.status())
	}
	return err
}

func (c *Cache) saveLocked(encoded []byte) error {
	err := c.options.Storage.Save(encoded)
	if c.unsaved = err != nil; c.unsaved {
		c.admission.Store(admitNone) // The stored mark may lack an initiator.
		return errors.Join(err, c.options.Spool.put(c.options.ID, c.record.faults))
	}
	return c.options.Spool.put(c.options.ID, faults{})
}

// syncFailed runs inside the failed flush, so the faults are in place before any caller sees the error.
func (c *Cache) syncFailed(err error) {
	_ = c.update(func(*record) { c.faultLocked(fmt.Sprintf("a sync failed (%v)", err)) })
}

// faultLocked faults the initiators that are connected or named in the dirty mark, and removes the mark.
func (c *Cache) faultLocked(reason string) {
	c.admission.Store(admitNone)
	initiators := c.activeInitiatorsLocked()
	c.record.Dirty = nil
	for _, initiator := range initiators {
		c.record.add(initiator, newCause(reason))
	}
	c.onFault(faultError(describe(initiators), reason))
}

// activeInitiatorsLocked returns the initiators that may have written or read what the page cache holds.
func (c *Cache) activeInitiatorsLocked() []string {
	var initiators []string
	if c.record.Dirty != nil {
		initiators = append(initiators, c.record.Dirty.Initiators...)
	}
	for session := range c.connected {
		initiators = append(initiators, session.id.Initiator)
	}
	return sortedSet(initiators)
}

// mark stores the dirty mark, and then admits writes to the cache. If it fails, writes go on being flushed.
func (c *Cache) mark() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.wantWriteback || !c.record.Writeback {
		return
	}
	err := c.disk.TagCache()
	if err == nil {
		err = c.updateLocked(func(r *record) {
			r.Dirty = &dirtyMark{BootID: store.BootID(), Initiators: c.activeInitiatorsLocked()}
		})
	}
	if err == nil {
		c.marks++
		c.admission.Store(admitActive)
	} else if !c.markFailed {
		c.onFault(fmt.Errorf("writes are flushed one by one, because the dirty mark can't be stored: %w", err))
	}
	c.markFailed = err != nil
}

// flushWhenIdle removes the dirty mark of an idle disk, and retries a failed save, until the cache is closed.
func (c *Cache) flushWhenIdle() {
	ticker := time.NewTicker(cmp.Or(c.options.idleInterval, defaultIdleInterval))
	defer ticker.Stop()
	for {
		select {
		case <-c.closing:
			return
		case <-ticker.C:
		}
		if !c.admission.CompareAndSwap(admitActive, admitIdle) {
			c.admission.CompareAndSwap(admitIdle, admitNone)
			_ = c.flushAndUnmark() // A failed sync has been reported, and a failed save is tried again.
		}
	}
}

// flushAndUnmark removes the dirty mark after a flush, unless writes were admitted to the cache meanwhile.
func (c *Cache) flushAndUnmark() error {
	c.mu.Lock()
	marks, unsaved := c.marks, c.unsaved
	unmark := c.record.Dirty != nil && c.admission.Load() == admitNone
	c.mu.Unlock()
	if unmark {
		if err := c.disk.Flush(); err != nil {
			return err
		}
	} else if !unsaved {
		return nil
	}
	return c.update(func(r *record) {
		if unmark && c.marks == marks {
			r.Dirty = nil
		}
	})
}

// Package usage tracks how much space each volume uses, and whether a blank disk has been written to.
//
// Measuring a volume costs system calls on its pool, so the tracker measures only the volumes that are stale: those
// that are open, or have changed since they were last measured.
package usage

import (
	"context"
	"maps"
	"slices"
	"sync"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/store/pool"
)

// imageState is what has been seen in the image of a disk that is recorded as blank. It only ever rises.
type imageState uint8

const (
	imageUnseen imageState = iota
	imageEmpty
	imageHasData
)

type entry struct {
	record  *record.Volume
	used    pool.Usage
	image   imageState
	opens   int    // By the gateways.
	changes uint64 // Lets a measurement tell whether the volume changed while it was measured.
}

// Tracker holds the volumes' usage. It is a [catalog.Listener], and is safe for concurrent use.
type Tracker struct {
	written func(*catalog.Volume)

	mu            sync.Mutex // Guards the rest. No I/O is done under it.
	entries       map[*catalog.Volume]*entry
	snapshotBytes map[*catalog.Snapshot]int64
	pools         map[*pools.Pool]*poolUsage
}

type poolUsage struct {
	stale  map[*catalog.Volume]bool
	totals Totals
}

// NewTracker returns a tracker that calls written when it finds data in a disk that is recorded as blank.
func NewTracker(written func(*catalog.Volume)) *Tracker {
	return &Tracker{
		written: written, entries: map[*catalog.Volume]*entry{}, snapshotBytes: map[*catalog.Snapshot]int64{},
		pools: map[*pools.Pool]*poolUsage{},
	}
}

func (t *Tracker) poolLocked(p *pools.Pool) *poolUsage {
	if t.pools[p] == nil {
		t.pools[p] = &poolUsage{stale: map[*catalog.Volume]bool{}}
	}
	return t.pools[p]
}

// update edits a listed volume's entry, and keeps its pool's totals in step. Edit says whether the volume is stale.
func (t *Tracker) update(v *catalog.Volume, edit func(e *entry, wasStale bool) (stale bool)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.entries[v]
	if e == nil {
		return
	}
	p := t.poolLocked(v.Pool)
	p.totals.add(e, -1)
	if edit(e, p.stale[v]) {
		p.stale[v] = true
	} else {
		delete(p.stale, v)
	}
	p.totals.add(e, +1)
}

// VolumeChanged implements [catalog.Listener].
func (t *Tracker) VolumeChanged(v *catalog.Volume, r *record.Volume) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p, e := t.poolLocked(v.Pool), t.entries[v]
	if e == nil {
		e = &entry{}
	} else {
		p.totals.add(e, -1)
	}
	if r == nil {
		delete(t.entries, v)
		delete(p.stale, v)
		return
	}
	e.record = r
	e.changes++
	t.entries[v], p.stale[v] = e, true
	p.totals.add(e, +1)
}

// SnapshotChanged implements [catalog.Listener].
func (t *Tracker) SnapshotChanged(s *catalog.Snapshot, r *record.Snapshot) {
	t.mu.Lock()
	defer t.mu.Unlock()
	totals := &t.poolLocked(s.Pool).totals
	totals.SnapshotBytes -= t.snapshotBytes[s]
	if delete(t.snapshotBytes, s); r != nil {
		t.snapshotBytes[s] = r.UsedBytes
		totals.SnapshotBytes += r.UsedBytes
	}
}

// Opened notes that a gateway has opened a volume, which stays stale until it is closed.
func (t *Tracker) Opened(v *catalog.Volume) {
	t.update(v, func(e *entry, _ bool) bool {
		e.opens++
		e.changes++
		return true
	})
}

// Closed undoes one call of Opened.
func (t *Tracker) Closed(v *catalog.Volume) {
	t.update(v, func(e *entry, stale bool) bool {
		e.opens--
		return stale
	})
}

// OpenOn returns the volumes of a pool that a gateway has open.
func (t *Tracker) OpenOn(p *pools.Pool) []*catalog.Volume {
	return slices.DeleteFunc(t.staleOn(p), func(v *catalog.Volume) bool { return t.entry(v).opens == 0 })
}

func (t *Tracker) staleOn(p *pools.Pool) []*catalog.Volume {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.poolLocked(p).stale))
}

// entry returns a copy of a volume's entry, which is empty for a volume that is not listed.
func (t *Tracker) entry(v *catalog.Volume) entry {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e := t.entries[v]; e != nil {
		return *e
	}
	return entry{}
}

// Of returns a volume's usage as it was last measured.
func (t *Tracker) Of(v *catalog.Volume) pool.Usage { return t.entry(v).used }

// Set records a volume's usage when it is known without measuring, as after a copy.
func (t *Tracker) Set(v *catalog.Volume, used pool.Usage) {
	t.update(v, func(e *entry, stale bool) bool {
		e.used = used
		return stale
	})
}

// Content returns what a disk holds. It is blank only if the record says so and the image has been seen to be empty.
// Until the image has been looked at, the content is unknown, and Content returns "".
func (t *Tracker) Content(v *catalog.Volume) api.Content {
	switch recorded, image := v.Record().Content, t.entry(v).image; {
	case recorded != api.ContentBlank || image == imageEmpty:
		return recorded
	case image == imageHasData:
		return api.ContentWritten
	}
	return ""
}

// Measure reads how much a volume uses. It neither opens nor walks the volume.
func (t *Tracker) Measure(v *catalog.Volume, onDisk *pool.Pool) error {
	before := t.entry(v)
	r := before.record
	if r == nil || !record.IsComplete(r.State) {
		return nil
	}
	used, err := onDisk.Usage(r.Manifest)
	image := imageEmpty
	if err == nil && r.Content == api.ContentBlank {
		var hasData bool
		if hasData, err = onDisk.HasData(r.Manifest); hasData {
			image = imageHasData
		}
	}
	if err != nil {
		return err
	}
	t.update(v, func(e *entry, _ bool) bool {
		e.used, e.image = used, max(e.image, image)
		// A project quota also counts what is written past the gateways, at any time.
		return before.opens > 0 || before.changes != e.changes || r.OutsideWriters && r.ProjectID != 0
	})
	if image == imageHasData {
		t.written(v)
	}
	return nil
}

// MeasureStale measures the stale volumes of a pool, until ctx ends. A volume that fails keeps its last figure.
func (t *Tracker) MeasureStale(ctx context.Context, p *pools.Pool) {
	t.measureEach(ctx, p, t.staleOn(p))
}

func (t *Tracker) measureEach(ctx context.Context, p *pools.Pool, volumes []*catalog.Volume) {
	onDisk, err := p.Online()
	for _, v := range volumes {
		if err == nil && ctx.Err() == nil {
			_ = t.Measure(v, onDisk)
		}
	}
}

// Refresh measures those of the volumes that are stale, as far as their pools answer quickly.
func (t *Tracker) Refresh(ctx context.Context, volumes ...*catalog.Volume) {
	byPool := map[*pools.Pool][]*catalog.Volume{}
	t.mu.Lock()
	for _, v := range volumes {
		if t.poolLocked(v.Pool).stale[v] {
			byPool[v.Pool] = append(byPool[v.Pool], v)
		}
	}
	t.mu.Unlock()
	pools.Query(ctx, slices.Collect(maps.Keys(byPool)), func(ctx context.Context, p *pools.Pool) {
		t.measureEach(ctx, p, byPool[p])
	})
}

// Recount walks a volume in the background, if programs other than the gateways write to it and no quota counts that.
// The caller holds the volume's Lock, and keeps its pool open.
func (t *Tracker) Recount(v *catalog.Volume, onDisk *pool.Pool) {
	manifest := v.Record().Manifest
	if onDisk.Method(manifest) != pool.ByMeasure {
		return
	}
	v.Pool.Go(func() {
		if used, err := onDisk.Remeasure(v.Pool.Context(), manifest); err == nil {
			t.Set(v, used)
		}
	})
}

package volumes

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store/pool"
)

// maxGlances bounds the threads that lists can lose to a pool before it is known to hang.
const maxGlances = 16

// imageState is what was last seen in the image of a volume that is recorded as blank.
type imageState uint8

const (
	imageUnseen imageState = iota
	imageEmpty
	imageHasData
)

// isWhole reports whether a volume or a snapshot in this state has all its data on the pool.
func isWhole(state api.State) bool { return state == api.StateReady || state == api.StateDeleted }

// isLostManifest tells the fault of a manifest that is damaged or missing from one of a volume's data.
func isLostManifest(err error) bool {
	return errors.Is(err, pool.ErrDamaged) || errors.Is(err, fs.ErrNotExist)
}

// measure reads how much a volume uses. It neither opens nor walks it.
func (m *Manager) measure(v *volume, p *pool.Pool) error {
	m.mu.RLock()
	r, touches, idle := v.record.Load(), v.touches, v.opens == 0
	m.mu.RUnlock()
	if !isWhole(r.state) {
		return nil
	}
	used, err := p.Usage(r.Manifest)
	image := imageEmpty
	if err == nil && r.Content == api.ContentBlank {
		var hasData bool
		if hasData, err = p.HasData(r.Manifest); hasData {
			image = imageHasData
		}
	}
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	// A quota follows what is written past the gateways too.
	mayChange := !idle || touches != v.touches || r.OutsideWriters && r.ProjectID != 0
	v.site.unmeasured.put(v, v.listed && mayChange)
	m.setUsedLocked(v, used)
	if v.image = max(v.image, image); image == imageHasData {
		v.site.unsettled.put(v, v.listed)
	}
	return nil
}

// touchLocked notes that a volume's use may be about to change, or just have.
func (v *volume) touchLocked() {
	v.touches++
	v.site.unmeasured.put(v, v.listed)
}

func (m *Manager) setUsedLocked(v *volume, used pool.Usage) {
	if r := v.record.Load(); v.listed {
		v.site.sums.add(r, v.used.Bytes, -1)
		v.site.sums.add(r, used.Bytes, +1)
	}
	v.used = used
}

func (m *Manager) usedBy(v *volume) pool.Usage {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return v.used
}

// measureEach leaves a volume that fails with its last figure.
func (m *Manager) measureEach(ctx context.Context, p *pool.Pool, volumes []*volume) {
	for _, v := range volumes {
		if ctx.Err() == nil {
			_ = m.measure(v, p)
		}
	}
}

// measureAll measures the volumes of a pool that may have changed.
func (m *Manager) measureAll(s *site, p *pool.Pool) {
	m.measureEach(s.life, p, members(m, s.unmeasured))
}

// freshen measures those of some volumes that may have changed, as far as their pools answer at once.
func (m *Manager) freshen(ctx context.Context, volumes ...*volume) {
	bySite := map[*site][]*volume{}
	m.mu.RLock()
	for _, v := range volumes {
		if _, due := v.site.unmeasured[v]; due {
			bySite[v.site] = append(bySite[v.site], v)
		}
	}
	m.mu.RUnlock()
	m.glance(ctx, slices.Collect(maps.Keys(bySite)), func(ctx context.Context, s *site, p *pool.Pool) { m.measureEach(ctx, p, bySite[s]) })
}

// glance has look read from some pools side by side, and waits only briefly for it.
func (m *Manager) glance(ctx context.Context, sites []*site, look func(context.Context, *site, *pool.Pool)) {
	ctx, cancel := context.WithTimeout(ctx, m.config.timing.glance)
	defer cancel()
	done, running := make(chan struct{}, len(sites)), 0
	for _, s := range sites {
		if p, err := m.online(s); err == nil && s.glancing.try() {
			running++
			go func() {
				look(ctx, s, p)
				s.glancing.release()
				done <- struct{}{}
			}()
		}
	}
	for range running {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}

// recount walks a volume in the background, since others than the gateways have written to it. The
// caller has the turn, and keeps the site from closing.
func (m *Manager) recount(v *volume, p *pool.Pool) {
	r := v.current()
	if p.Method(r.Manifest) != pool.ByMeasure {
		return
	}
	v.site.work.Go(func() {
		if used, err := p.Remeasure(v.site.life, r.Manifest); err == nil {
			m.mu.Lock()
			defer m.mu.Unlock()
			m.setUsedLocked(v, used)
		}
	})
}

// recountDirect walks the volumes that nodes mount directly and no quota counts, since no gateway does.
func (m *Manager) recountDirect(s *site, p *pool.Pool) {
	for _, v := range members(m, s.volumes) {
		if v.record.Load().directNode() != "" && v.turn.try() {
			m.recount(v, p)
			v.turn.release()
		}
	}
}

// Package protection says when each volume was last protected, and how. It stores nothing about volumes: it asks the
// features that make copies, so a copy that has been deleted stops counting at once.
package protection

import (
	"slices"
	"sync"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store"
)

// Volume is what a [Source] is asked about.
type Volume struct {
	ID     store.ID
	Name   string
	Labels map[string]string // A source must not change it.
}

// Source returns what one feature does for a volume: its newest complete copy, or the schedules that cover it. It is
// called for each volume of a listing, so it must read only memory and must not list or show volumes itself.
type Source func(Volume) api.Protection

// Registry combines the sources. Its zero value is ready, and it is safe for concurrent use.
type Registry struct {
	mu      sync.Mutex // Guards sources.
	sources []Source
}

// Add registers a source.
func (r *Registry) Add(source Source) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sources = append(r.sources, source)
}

// Of returns a volume's protection.
func (r *Registry) Of(volume Volume) api.Protection {
	r.mu.Lock()
	sources := r.sources
	r.mu.Unlock()
	var all api.Protection
	var points []api.RecoveryPoint
	for _, source := range sources {
		part := source(volume)
		points, all.Schedules = append(points, part.Latest...), append(all.Schedules, part.Schedules...)
	}
	slices.Sort(all.Schedules)
	slices.SortStableFunc(points, func(a, b api.RecoveryPoint) int { return b.Time.Compare(a.Time) })
	for _, point := range points {
		sameMethod := func(newer api.RecoveryPoint) bool { return newer.Method == point.Method }
		if !slices.ContainsFunc(all.Latest, sameMethod) {
			all.Latest = append(all.Latest, point)
		}
	}
	return all
}

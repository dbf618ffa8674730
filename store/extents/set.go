package extents

import (
	"cmp"
	"slices"
)

// extent is the range [start, end) of a filesystem's bytes.
type extent struct{ start, end uint64 }

// Set is a set of a filesystem's bytes. The zero value is empty, and a Set never changes.
type Set struct {
	extents []extent // Sorted, and no two overlap or touch.
}

// newSet takes ownership of extents, which may overlap and be in any order.
func newSet(extents []extent) Set {
	slices.SortFunc(extents, func(a, b extent) int { return cmp.Compare(a.start, b.start) })
	merged := extents[:0]
	for _, next := range extents {
		if last := len(merged) - 1; last >= 0 && next.start <= merged[last].end {
			merged[last].end = max(merged[last].end, next.end)
		} else {
			merged = append(merged, next)
		}
	}
	return Set{merged}
}

// Bytes returns the size of the set.
func (s Set) Bytes() int64 {
	var bytes uint64
	for _, e := range s.extents {
		bytes += e.end - e.start
	}
	return int64(bytes)
}

// Without returns the bytes of s that are not in other.
func (s Set) Without(other Set) Set {
	var left []extent
	for _, e := range s.extents {
		first, _ := slices.BinarySearchFunc(other.extents, e.start+1, func(cut extent, end uint64) int {
			return cmp.Compare(cut.end, end)
		})
		for _, cut := range other.extents[first:] {
			if cut.start >= e.end {
				break
			}
			if cut.start > e.start {
				left = append(left, extent{e.start, cut.start})
			}
			e.start = cut.end
		}
		if e.start < e.end {
			left = append(left, e)
		}
	}
	return Set{left}
}

// Repeated returns the bytes that are in two or more of the sets.
func Repeated(sets []Set) Set {
	var all, repeated []extent
	for _, s := range sets {
		all = append(all, s.extents...)
	}
	slices.SortFunc(all, func(a, b extent) int { return cmp.Compare(a.start, b.start) })
	var covered uint64
	for _, e := range all {
		if e.start < covered {
			repeated = append(repeated, extent{e.start, min(e.end, covered)})
		}
		covered = max(covered, e.end)
	}
	return newSet(repeated)
}

// Union collects sets. Its memory follows the size of the result, however many times an extent is added.
// The zero value is empty.
type Union struct {
	extents []extent
	merged  int // The length of extents after the last merge.
}

// Add adds the bytes of s.
func (u *Union) Add(s Set) { u.add(s.extents...) }

func (u *Union) add(extents ...extent) {
	if u.extents = append(u.extents, extents...); len(u.extents) > 2*u.merged {
		u.extents = newSet(u.extents).extents
		u.merged = len(u.extents)
	}
}

// Set returns all that has been added.
func (u *Union) Set() Set { return newSet(slices.Clone(u.extents)) }

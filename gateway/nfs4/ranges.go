package nfs4

import (
	"math"
	"slices"
	"sort"
)

// lastByte is the highest offset that the kernel can lock. A range that reaches it has no end.
const lastByte = math.MaxInt64

// byteRange is the bytes from first to last, both included.
type byteRange struct {
	first, last uint64
	exclusive   bool
}

// newByteRange checks an offset and a length from the wire: RFC 8881, 18.10.3.
func newByteRange(offset, length uint64, exclusive bool) (byteRange, status) {
	toTheEnd := length == math.MaxUint64
	switch {
	case length == 0, !toTheEnd && length > math.MaxUint64-offset:
		return byteRange{}, errInval
	case offset > lastByte:
		return byteRange{}, errBadRange
	case toTheEnd:
		return byteRange{offset, lastByte, exclusive}, nfsOK
	}
	return byteRange{offset, min(offset+length-1, lastByte), exclusive}, nfsOK
}

func (r byteRange) overlaps(o byteRange) bool { return r.first <= o.last && o.first <= r.last }

// wireLength is the length4 that stands for r.
func (r byteRange) wireLength() uint64 {
	if r.last == lastByte {
		return math.MaxUint64
	}
	return r.last - r.first + 1
}

// rangeSet is what one lock owner holds on one file, in order and without overlaps. The kernel decides
// who gets a lock; this copy names the holder, and is counted against the limits.
type rangeSet []byteRange

// overlapping returns the bounds of the ranges that share a byte with r.
func (s rangeSet) overlapping(r byteRange) (from, to int) {
	from = sort.Search(len(s), func(i int) bool { return s[i].last >= r.first })
	to = sort.Search(len(s), func(i int) bool { return s[i].first > r.last })
	return from, to
}

// conflict returns a range that keeps another owner from locking r.
func (s rangeSet) conflict(r byteRange) (byteRange, bool) {
	from, to := s.overlapping(r)
	for _, held := range s[from:to] {
		if held.exclusive || r.exclusive {
			return held, true
		}
	}
	return byteRange{}, false
}

// splitBy reports whether r lies inside one range and reaches neither of its ends.
func (s rangeSet) splitBy(r byteRange) bool {
	from, to := s.overlapping(r)
	return to-from == 1 && s[from].first < r.first && s[from].last > r.last
}

// without returns the set less the bytes of r. It reuses the memory of s.
func (s rangeSet) without(r byteRange) rangeSet {
	from, to := s.overlapping(r)
	if from == to {
		return s
	}
	rest := make([]byteRange, 0, 2)
	if head := s[from]; head.first < r.first {
		rest = append(rest, byteRange{head.first, r.first - 1, head.exclusive})
	}
	if tail := s[to-1]; tail.last > r.last {
		rest = append(rest, byteRange{r.last + 1, tail.last, tail.exclusive})
	}
	return slices.Replace(s, from, to, rest...)
}

// with returns the set with r in it, joined to its neighbours of the same kind. It reuses the memory of s.
func (s rangeSet) with(r byteRange) rangeSet {
	s = s.without(r)
	from, to := s.overlapping(r)
	if from > 0 && s[from-1].last+1 == r.first && s[from-1].exclusive == r.exclusive {
		from--
		r.first = s[from].first
	}
	if to < len(s) && s[to].first == r.last+1 && s[to].exclusive == r.exclusive {
		r.last = s[to].last
		to++
	}
	return slices.Replace(s, from, to, r)
}

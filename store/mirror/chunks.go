package mirror

import (
	"iter"
	"maps"
	"math"
	"math/bits"
	"slices"
)

// chunkBytes is the unit in which changes are noted.
const chunkBytes = 64 << 10

// chunkSet is a sparse bitmap of a disk's chunks. The zero value is empty.
type chunkSet struct {
	words map[int64]uint64
	bytes int64 // The size of all its chunks.
}

// add adds the chunks that overlap a range that is not empty, and returns the size of those that were new.
func (s *chunkSet) add(start, end int64) (addedBytes int64) {
	if s.words == nil {
		s.words = map[int64]uint64{}
	}
	for chunk, last := start/chunkBytes, (end-1)/chunkBytes; chunk <= last; {
		count := min(64-chunk%64, last-chunk+1)
		mask := uint64(math.MaxUint64) >> (64 - count) << (chunk % 64)
		addedBytes += int64(bits.OnesCount64(mask&^s.words[chunk/64])) * chunkBytes
		s.words[chunk/64] |= mask
		chunk += count
	}
	s.bytes += addedBytes
	return addedBytes
}

// ranges lists the start and the end of each run of chunks, in bytes and in ascending order.
func (s *chunkSet) ranges() iter.Seq2[int64, int64] {
	return func(yield func(start, end int64) bool) {
		var start, end int64
		for _, index := range slices.Sorted(maps.Keys(s.words)) {
			for word := s.words[index]; word != 0; word &= word - 1 {
				offset := (index*64 + int64(bits.TrailingZeros64(word))) * chunkBytes
				if offset != end {
					if end > start && !yield(start, end) {
						return
					}
					start = offset
				}
				end = offset + chunkBytes
			}
		}
		if end > start {
			yield(start, end)
		}
	}
}

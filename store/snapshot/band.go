package snapshot

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"math/bits"
	"os"
	"slices"
	"strconv"
	"strings"

	"stowage.dev/stowage/store/sparse"
)

// BandBytes is the size of the bands into which a disk is divided. Smaller bands would make scattered writes cheaper,
// but every snapshot needs a directory entry for each allocated band.
const BandBytes = 16 << 20

// maxDiskBytes is the size of the largest volume.
const maxDiskBytes = 1 << 50

const bandSuffix = ".band"

// band is an allocated band of a disk. Its version stands for BandBytes of data. The part that lies beyond the end of
// the disk counts as zeros, so growing a disk changes no version.
type band struct {
	number  int64
	version Version
}

func (b band) offset() int64 { return b.number * BandBytes }

func (b band) entry() Entry { return Entry{Key: strconv.FormatInt(b.number, 10), Version: b.version} }

// fileName has enough digits for the largest disk, so the names sort as the bands do.
func (b band) fileName() string { return fmt.Sprintf("%08d-%s%s", b.number, b.version, bandSuffix) }

func parseBandName(name string) (b band, ok bool) {
	number, version, _ := strings.Cut(strings.TrimSuffix(name, bandSuffix), "-")
	b.number, _ = strconv.ParseInt(number, 10, 64)
	return b, b.version.UnmarshalText([]byte(version)) == nil && b.fileName() == name
}

func bandOf(entry Entry) (band, error) {
	number, err := strconv.ParseInt(entry.Key, 10, 64)
	if err != nil || number < 0 || number >= maxDiskBytes/BandBytes {
		return band{}, fmt.Errorf("%.40q is not the number of a band", entry.Key)
	}
	return band{number, entry.Version}, nil
}

// bandList is sorted by number. A band that it does not list is a hole.
type bandList []band

func (l bandList) sort() {
	slices.SortFunc(l, func(a, b band) int { return cmp.Compare(a.number, b.number) })
}

// from returns the bands with this number or a higher one.
func (l bandList) from(number int64) bandList {
	i, _ := slices.BinarySearchFunc(l, number, func(b band, n int64) int { return cmp.Compare(b.number, n) })
	return l[i:]
}

func (l bandList) find(number int64) (band, bool) {
	if rest := l.from(number); len(rest) > 0 && rest[0].number == number {
		return rest[0], true
	}
	return band{}, false
}

func (l bandList) contains(b band) bool {
	found, ok := l.find(b.number)
	return ok && found == b
}

// bandSet is a sparse bitmap of band numbers.
type bandSet map[int64]uint64

func (s bandSet) add(number int64)      { s[number/64] |= 1 << (number % 64) }
func (s bandSet) has(number int64) bool { return s[number/64]&(1<<(number%64)) != 0 }

// all lists the numbers in ascending order.
func (s bandSet) all() iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for _, index := range slices.Sorted(maps.Keys(s)) {
			for word := s[index]; word != 0; word &= word - 1 {
				if !yield(index*64 + int64(bits.TrailingZeros64(word))) {
					return
				}
			}
		}
	}
}

// eachDataBand calls visit for each band of an image that may hold data.
func eachDataBand(image *os.File, sizeBytes int64, scanner *sparse.Scanner, visit func(number int64) error) error {
	for offset := int64(0); ; {
		start, _, err := scanner.Next(int(image.Fd()), offset, sizeBytes)
		if err != nil || start >= sizeBytes {
			return err
		}
		if err := visit(start / BandBytes); err != nil {
			return err
		}
		offset = (start/BandBytes + 1) * BandBytes
	}
}

// bandContent is the [Content] of a band: a band file, or a section of an image.
type bandContent struct {
	file         *os.File
	start, limit int64
}

func (c bandContent) ReadAt(p []byte, offset int64) (int, error) {
	length := max(0, min(int64(len(p)), c.limit-c.start-offset))
	n, err := c.file.ReadAt(p[:length], c.start+offset)
	switch {
	case errors.Is(err, io.EOF):
		return n, truncatedError(c.file.Name())
	case err == nil && n < len(p):
		return n, io.EOF
	}
	return n, err
}

func (c bandContent) NextData(offset, limit int64) (start, end int64, err error) {
	start, end, err = sparse.NextData(int(c.file.Fd()), c.start+offset, min(c.start+limit, c.limit))
	if err != nil || start >= end {
		return limit, limit, err
	}
	return start - c.start, end - c.start, nil
}

func truncatedError(path string) error { return fmt.Errorf("%w: %s is too short", ErrDamaged, path) }

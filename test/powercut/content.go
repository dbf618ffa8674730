package powercut

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"path"
	"slices"
)

const (
	sectorBytes = 512
	// garbled stands for a sector that no write of ours can have left.
	garbled = math.MaxUint32
	// top is the path of a file volume's top directory, and of a block volume's one file.
	top = "."
)

// A stamp numbers a write; later ones are larger. Zero stands for a sector of zeros.
type stamp uint32

// pattern returns what a write puts in some sectors. Each says which write made it, and where it belongs.
func (s stamp) pattern(first, count int) []byte {
	data := make([]byte, 0, count*sectorBytes)
	for i := range count {
		data = append(data, bytes.Repeat(binary.BigEndian.AppendUint64(nil, uint64(s)<<32|uint64(first+i)), sectorBytes/8)...)
	}
	return data
}

// stampsIn is the reverse of pattern, for a whole file.
func stampsIn(data []byte) (stamps []stamp) {
	for sector := range slices.Chunk(data, sectorBytes) {
		found := stamp(garbled)
		if len(sector) == sectorBytes && bytes.Equal(sector[8:], sector[:sectorBytes-8]) {
			if word := binary.BigEndian.Uint64(sector); word == 0 || int(uint32(word)) == len(stamps) {
				found = stamp(word >> 32)
			}
		}
		stamps = append(stamps, found)
	}
	return stamps
}

// sector is what a sector may hold after a cut: what was last acknowledged as stable, or any later write.
type sector struct {
	stable, latest stamp
	loose          bool // It has been written since.
}

func (s sector) admits(found stamp) bool {
	return found == s.stable || s.loose && (found == s.latest || found > s.stable && found != garbled)
}

// file is what a client knows of a file, a directory or a disk. Its slices are never changed in place.
type file struct {
	isDir        bool
	mode         uint32
	handle       []byte // Nil until it is known.
	sectors      []sector
	stableLength int // In sectors. Writes that are not yet stable may have made it longer.
}

// written returns f after a write that is not yet stable.
func (f file) written(first, count int, s stamp) file {
	f.sectors = slices.Concat(f.sectors, make([]sector, max(0, first+count-len(f.sectors))))
	for i := first; i < first+count; i++ {
		f.sectors[i].latest, f.sectors[i].loose = s, true
	}
	return f
}

// synced returns f with some sectors made stable.
func (f file) synced(first, count int) file {
	f.sectors, f.stableLength = slices.Clone(f.sectors), max(f.stableLength, first+count)
	for i := first; i < first+count; i++ {
		f.sectors[i] = sector{stable: f.sectors[i].latest, latest: f.sectors[i].latest}
	}
	return f
}

func (f file) flushed() file { return f.synced(0, len(f.sectors)) }

func (f file) resized(length int) file {
	f.sectors = slices.Concat(f.sectors[:min(length, len(f.sectors))], make([]sector, max(0, length-len(f.sectors))))
	f.stableLength = length
	return f
}

// content is what a client knows of a volume's data.
type content struct {
	names map[string]int // From a path to a key of files. Hard links share one.
	files map[int]file
}

func newContent(root file) content {
	return content{names: map[string]int{top: 0}, files: map[int]file{0: root}}
}

func (c content) clone() content { return content{maps.Clone(c.names), maps.Clone(c.files)} }

func (c content) at(name string) file { return c.files[c.names[name]] }

func (c content) put(name string, f file) { c.files[c.names[name]] = f }

func (c content) parentHandle(name string) []byte { return c.at(path.Dir(name)).handle }

// frozen returns what a copy made now must hold.
func (c content) frozen() content {
	frozen := content{maps.Clone(c.names), map[int]file{}}
	for name := range c.names {
		f := c.at(name).flushed()
		f.handle = nil
		frozen.put(name, f)
	}
	return frozen
}

// foundFile is a file as it was read back.
type foundFile struct {
	isDir  bool
	mode   uint32
	handle []byte
	stamps []stamp
}

// found is a volume's data as it was read back, by path.
type found map[string]foundFile

// check says how what was read back differs from what may be there.
func (c content) check(got found) error {
	want, have := slices.Sorted(maps.Keys(c.names)), slices.Sorted(maps.Keys(got))
	if !slices.Equal(want, have) {
		return fmt.Errorf("the names are %q, want %q", have, want)
	}
	for _, name := range want {
		f, g := c.at(name), got[name]
		switch {
		case f.isDir != g.isDir || f.mode != g.mode:
			return fmt.Errorf("%s has mode %o (a directory: %t), want %o (%t)", name, g.mode, g.isDir, f.mode, f.isDir)
		case f.handle != nil && !bytes.Equal(f.handle, g.handle):
			return fmt.Errorf("%s has the handle %x, want %x", name, g.handle, f.handle)
		case len(g.stamps) < f.stableLength || len(g.stamps) > len(f.sectors):
			return fmt.Errorf("%s has %d sectors, want %d to %d", name, len(g.stamps), f.stableLength, len(f.sectors))
		}
		for i, s := range g.stamps {
			if !f.sectors[i].admits(s) {
				return fmt.Errorf("sector %d of %s holds write %d, want %+v", i, name, s, f.sectors[i])
			}
		}
	}
	return nil
}

// withHandles returns c with the handles in got, which has passed check.
func (c content) withHandles(got found) content {
	c = c.clone()
	for name, g := range got {
		f := c.at(name)
		f.handle = g.handle
		c.put(name, f)
	}
	return c
}

// settled returns c as a cut has left it, and counts the sectors whose last write is gone.
func (c content) settled(got found) (next content, dropped int) {
	next = content{maps.Clone(c.names), map[int]file{}}
	for name, g := range got {
		f := file{isDir: g.isDir, mode: g.mode, handle: g.handle, stableLength: len(g.stamps)}
		for i, s := range g.stamps {
			if f.sectors = append(f.sectors, sector{stable: s, latest: s}); s != c.at(name).sectors[i].latest {
				dropped++
			}
		}
		next.put(name, f)
	}
	return next, dropped
}

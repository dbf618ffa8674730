package powercut

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"path"
	"slices"
)

const (
	sectorBytes = 512
	// corrupt stands for a sector whose content no write of the test has produced.
	corrupt = math.MaxUint32
	// rootPath is the path of a file volume's root directory. A block volume is modelled as one file with this path.
	rootPath = "."
)

// A writeID numbers a write, and later writes have larger IDs. Zero stands for a sector of zeros.
type writeID uint32

// pattern returns the data of a write. Each sector holds the ID of the write and its own sector number.
func (s writeID) pattern(first, count int) []byte {
	data := make([]byte, 0, count*sectorBytes)
	for i := range count {
		data = append(data, bytes.Repeat(binary.BigEndian.AppendUint64(nil, uint64(s)<<32|uint64(first+i)),
			sectorBytes/8)...)
	}
	return data
}

// writeIDsIn returns the ID of the write that produced each sector of a file.
func writeIDsIn(data []byte) (writeIDs []writeID) {
	for sector := range slices.Chunk(data, sectorBytes) {
		found := writeID(corrupt)
		if len(sector) == sectorBytes && bytes.Equal(sector[8:], sector[:sectorBytes-8]) {
			if word := binary.BigEndian.Uint64(sector); word == 0 || int(uint32(word)) == len(writeIDs) {
				found = writeID(word >> 32)
			}
		}
		writeIDs = append(writeIDs, found)
	}
	return writeIDs
}

// sector is what a sector may hold after a cut: what was last acknowledged as stable, or any later write.
type sector struct {
	stable, acknowledged, latest writeID
	unstable                     bool // The sector has been written since it was last stable.
}

func stableSector(id writeID) sector { return sector{stable: id, acknowledged: id, latest: id} }

func (s sector) admits(found writeID) bool {
	return found == s.stable || s.unstable && (found == s.latest || found > s.stable && found != corrupt)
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
func (f file) written(first, count int, s writeID) file {
	f.sectors = slices.Concat(f.sectors, make([]sector, max(0, first+count-len(f.sectors))))
	for i := first; i < first+count; i++ {
		f.sectors[i].latest, f.sectors[i].unstable = s, true
	}
	return f
}

// acknowledged returns f after the appliance has acknowledged the last write to some sectors.
func (f file) acknowledged(first, count int, stable bool) file {
	if stable {
		return f.synced(first, count)
	}
	f.sectors = slices.Clone(f.sectors)
	for i := first; i < first+count; i++ {
		f.sectors[i].acknowledged = f.sectors[i].latest
	}
	return f
}

// withAcknowledgedStable returns c with every acknowledged write made stable. That is what a client assumes when it
// stays up across a cut and is not told of any loss.
func (c content) withAcknowledgedStable() content {
	c = c.clone()
	for key, f := range c.files {
		f.sectors = slices.Clone(f.sectors)
		for i, s := range f.sectors {
			f.sectors[i].stable, f.sectors[i].unstable = s.acknowledged, s.latest != s.acknowledged
		}
		c.files[key] = f
	}
	return c
}

// synced returns f with some sectors made stable.
func (f file) synced(first, count int) file {
	f.sectors, f.stableLength = slices.Clone(f.sectors), max(f.stableLength, first+count)
	for i := first; i < first+count; i++ {
		f.sectors[i] = stableSector(f.sectors[i].latest)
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
	names map[string]int // Maps a path to a key of files. Hard links share a key.
	files map[int]file
}

func newContent(root file) content {
	return content{names: map[string]int{rootPath: 0}, files: map[int]file{0: root}}
}

func (c content) clone() content { return content{maps.Clone(c.names), maps.Clone(c.files)} }

func (c content) at(name string) file { return c.files[c.names[name]] }

func (c content) put(name string, f file) { c.files[c.names[name]] = f }

func (c content) parentHandle(name string) []byte { return c.at(path.Dir(name)).handle }

// pointInTime returns what a snapshot or a clone made now must hold.
func (c content) pointInTime() content {
	pointInTime := content{maps.Clone(c.names), map[int]file{}}
	for name := range c.names {
		f := c.at(name).flushed()
		f.handle = nil
		pointInTime.put(name, f)
	}
	return pointInTime
}

// foundFile is a file as it was read back.
type foundFile struct {
	isDir    bool
	mode     uint32
	handle   []byte
	writeIDs []writeID
}

// found is a volume's data as it was read back, by path.
type found map[string]foundFile

// check returns an error if the data that was read back is not among the allowed outcomes.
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
		case len(g.writeIDs) < f.stableLength || len(g.writeIDs) > len(f.sectors):
			return fmt.Errorf("%s has %d sectors, want %d to %d", name, len(g.writeIDs), f.stableLength, len(f.sectors))
		}
		for i, s := range g.writeIDs {
			if !f.sectors[i].admits(s) {
				return fmt.Errorf("sector %d of %s holds write %d, want %+v", i, name, s, f.sectors[i])
			}
		}
	}
	return nil
}

// matchOne returns the first of the possible contents that the data read back agrees with.
func matchOne(possible []content, got found) (content, error) {
	var differences []error
	for _, c := range possible {
		err := c.check(got)
		if err == nil {
			return c, nil
		}
		differences = append(differences, err)
	}
	return content{}, errors.Join(differences...)
}

// withoutHandles returns c for a volume whose file handles may have changed.
func (c content) withoutHandles() content { return c.withHandles(nil) }

// withHandles returns c with the handles in got, which has passed check.
func (c content) withHandles(got found) content {
	c = c.clone()
	for name := range c.names {
		f := c.at(name)
		f.handle = got[name].handle
		c.put(name, f)
	}
	return c
}

// asFound returns the content that was found after a cut, and counts the sectors whose last write was lost.
func (c content) asFound(got found) (next content, dropped int) {
	next = content{maps.Clone(c.names), map[int]file{}}
	for name, g := range got {
		f := file{isDir: g.isDir, mode: g.mode, handle: g.handle, stableLength: len(g.writeIDs)}
		for i, s := range g.writeIDs {
			if f.sectors = append(f.sectors, stableSector(s)); s != c.at(name).sectors[i].latest {
				dropped++
			}
		}
		next.put(name, f)
	}
	return next, dropped
}

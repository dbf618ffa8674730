package extents

import (
	"bytes"
	"math/bits"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/test/loop"
)

const mib = 1 << 20

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestSetsAgreeWithBitmaps(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	draw := func() (Set, uint64) {
		var union Union
		var bitmap uint64
		for range random.IntN(6) {
			start, length := random.Uint64N(52), 1+random.Uint64N(12)
			union.add(extent{start, start + length})
			bitmap |= (1<<length - 1) << start
		}
		return union.Set(), bitmap
	}
	check := func(what string, s Set, want uint64) {
		var have uint64
		for _, e := range s.extents {
			have |= (1<<(e.end-e.start) - 1) << e.start
		}
		if have != want || s.Bytes() != int64(bits.OnesCount64(want)) {
			t.Fatalf("%s: got %v, want %b", what, s, want)
		}
	}
	for range 2000 {
		a, inA := draw()
		b, inB := draw()
		c, inC := draw()
		check("Union", a, inA)
		check("Without", a.Without(b), inA&^inB)
		check("Repeated", Repeated([]Set{a, b, c}), inA&inB|inA&inC|inB&inC)
	}
}

// requireMiB measures path, and compares its exclusive and shared bytes in whole MiB.
func requireMiB(t *testing.T, s *Scanner, path string, exclusive, shared int64) Set {
	t.Helper()
	usage, err := s.Measure(t.Context(), path)
	must(t, err)
	if usage.ExclusiveBytes/mib != exclusive || usage.SharedBytes/mib != shared {
		t.Fatalf("%s has %d exclusive and %d shared bytes, want %d and %d MiB",
			path, usage.ExclusiveBytes, usage.SharedBytes, exclusive, shared)
	}
	return usage.Shared
}

func create(t *testing.T, path string, sizeBytes int) *os.File {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	file, err := os.Create(path)
	must(t, err)
	t.Cleanup(func() { must(t, file.Close()) })
	must(t, file.Truncate(int64(sizeBytes))) // XFS allocates ahead of a file that grows.
	_, err = file.Write(bytes.Repeat([]byte{1}, sizeBytes))
	must(t, err)
	return file
}

func TestReflinkedBlocksAreSharedUntilOneSidePunchesThem(t *testing.T) {
	dir := t.TempDir()
	loop.MountXFS(t, dir, 300*mib)
	scanner := NewScanner(true)
	original := create(t, filepath.Join(dir, "image"), 8*mib)
	requireMiB(t, scanner, original.Name(), 8, 0)

	tree := filepath.Join(dir, "tree")
	clone := create(t, filepath.Join(tree, "a", "clone"), 0)
	must(t, unix.IoctlFileClone(int(clone.Fd()), int(original.Fd())))
	must(t, os.Link(clone.Name(), filepath.Join(tree, "second-name")))
	must(t, os.Symlink(original.Name(), filepath.Join(tree, "symlink")))
	must(t, unix.Mkfifo(filepath.Join(tree, "fifo"), 0o600))
	requireMiB(t, scanner, tree, 0, 8)

	// This leaves more extents than one FIEMAP call returns.
	for offset := int64(0); offset < 4*mib; offset += 8192 {
		must(t, unix.Fallocate(int(original.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, 4096))
	}
	ofOriginal, ofTree := requireMiB(t, scanner, original.Name(), 0, 6), requireMiB(t, scanner, tree, 2, 6)
	if both := Repeated([]Set{ofOriginal, ofTree}).Bytes(); both != 6*mib {
		t.Errorf("the two have %d bytes in common, want 6 MiB", both)
	}
}

func TestAHardLinkIsSharedOnlyIfItLeadsOutOfTheTree(t *testing.T) {
	one, two := t.TempDir(), t.TempDir()
	must(t, os.Link(create(t, filepath.Join(one, "inside"), 2*mib).Name(), filepath.Join(one, "again")))
	must(t, os.Link(create(t, filepath.Join(one, "band"), 3*mib).Name(), filepath.Join(two, "band")))
	scanner := NewScanner(false)
	both := Repeated([]Set{requireMiB(t, scanner, one, 2, 3), requireMiB(t, scanner, two, 0, 3)})
	if both.Bytes()/mib != 3 {
		t.Errorf("the two have %d bytes in common, want 3 MiB", both.Bytes())
	}
}

func TestAFileCanShareBlocksThroughAHardLinkAndAReflinkAtOnce(t *testing.T) {
	dir := t.TempDir()
	loop.MountXFS(t, dir, 300*mib)
	image, band := create(t, filepath.Join(dir, "image"), 8*mib), create(t, filepath.Join(dir, "one", "band"), 0)
	must(t, unix.IoctlFileClone(int(band.Fd()), int(image.Fd())))
	must(t, image.Truncate(3*mib))
	must(t, os.Mkdir(filepath.Join(dir, "two"), 0o700))
	must(t, os.Link(band.Name(), filepath.Join(dir, "two", "band")))
	scanner := NewScanner(true)
	one := requireMiB(t, scanner, filepath.Join(dir, "one"), 0, 8)
	two := requireMiB(t, scanner, filepath.Join(dir, "two"), 0, 8)
	onlyInBoth := Repeated([]Set{one, two}).Without(requireMiB(t, scanner, image.Name(), 0, 3))
	if onlyInBoth.Bytes() != 5*mib {
		t.Errorf("the two have %d bytes that the image lacks, want 5 MiB", onlyInBoth.Bytes())
	}
}

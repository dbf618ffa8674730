package sparse

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"
)

// These tests replace the system calls with ones that behave as OpenZFS does on a file with recent writes.

func replace[T any](t *testing.T, variable *T, value T) {
	original := *variable
	*variable = value
	t.Cleanup(func() { *variable = original })
}

// filesWithData returns an empty file, and one of the given size with a block of data at each multiple of stride.
func filesWithData(t *testing.T, size, stride int64) (dst, src *os.File) {
	dst, src = create(t, filepath.Join(t.TempDir(), "dst")), create(t, filepath.Join(t.TempDir(), "src"))
	t.Cleanup(func() { _, _ = dst.Close(), src.Close() })
	for offset := int64(0); offset < size; offset += stride {
		if _, err := src.WriteAt(bytes.Repeat([]byte{7}, holeBytes), offset); err != nil {
			t.Fatal(err)
		}
	}
	if err := src.Truncate(size); err != nil {
		t.Fatal(err)
	}
	return dst, src
}

func requireSame(t *testing.T, dst, src *os.File) {
	t.Helper()
	got, _ := os.ReadFile(dst.Name())
	if want, err := os.ReadFile(src.Name()); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("the copy of %d bytes differs from its source of %d (%v)", len(got), len(want), err)
	}
}

func TestACloneThatStopsShortIsCopiedInstead(t *testing.T) {
	for name, result := range map[string]error{"success": nil, "EAGAIN": unix.EAGAIN, "EINVAL": unix.EINVAL} {
		t.Run(name, func(t *testing.T) {
			dst, src := filesWithData(t, 4*holeBytes, holeBytes)
			replace(t, &cloneFile, func(int, int) error {
				if err := CopyRange(dst, src, 0, holeBytes); err != nil {
					return err
				}
				return result
			})
			shared, err := Reflink(dst, src)
			if info, _ := dst.Stat(); shared || err != nil || info.Size() != 0 {
				t.Fatalf("Reflink gave %t and %v, and left %d bytes", shared, err, info.Size())
			}
			if err := Copy(t.Context(), dst, src, nil); err != nil {
				t.Fatal(err)
			}
			requireSame(t, dst, src)
		})
	}
}

func TestARangeThatCannotBeClonedYetIsNoError(t *testing.T) {
	dst, src := filesWithData(t, holeBytes, holeBytes)
	replace(t, &cloneRange, func(int, *unix.FileCloneRange) error { return unix.EAGAIN })
	if shared, err := ReflinkRange(dst, src, 0, holeBytes); shared || err != nil {
		t.Errorf("ReflinkRange gave %t and %v", shared, err)
	}
}

// This is the loop of a live snapshot, which copies one chunk at a time.
func TestACopyInChunksRarelySeeks(t *testing.T) {
	const size, chunk = 8 << 20, 256 << 10
	for name, file := range map[string]struct {
		stride   int64
		seekTime time.Duration
	}{"dense": {holeBytes, 0}, "fragmented, with slow seeks": {chunk, time.Second}} {
		synctest.Test(t, func(t *testing.T) {
			dst, src := filesWithData(t, size, file.stride)
			seeks := 0
			replace(t, &seek, func(fd int, offset int64, whence int) (int64, error) {
				seeks++
				time.Sleep(file.seekTime)
				return unix.Seek(fd, offset, whence)
			})
			var scanner Scanner
			for offset := int64(0); offset < size; offset += chunk {
				start, _, err := scanner.Next(int(src.Fd()), offset, size)
				if err == nil {
					err = CopyRange(dst, src, start, chunk)
				}
				if err != nil {
					t.Fatal(err)
				}
			}
			if err := dst.Truncate(size); err != nil || seeks != 2 {
				t.Errorf("%s: %d calls of lseek, want 2 (%v)", name, seeks, err)
			}
			requireSame(t, dst, src)
		})
	}
}

package sparse

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

const capabilityXattr = "security.capability"

// DigHolesInTree turns the blocks of zeros in all files below dir into holes, and keeps their metadata. Nothing else
// may use the files meanwhile. It does nothing on a filesystem that cannot punch holes.
func DigHolesInTree(ctx context.Context, dir string) error {
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		info, err := entry.Info()
		if err != nil || info.Size() < holeBytes {
			return err
		}
		return digHoles(ctx, path, info)
	})
	if errors.Is(err, unix.EOPNOTSUPP) {
		return nil
	}
	return err
}

func digHoles(ctx context.Context, path string, info fs.FileInfo) (err error) {
	const ownerAccess = 0o600
	changedMode := os.Geteuid() != 0 && info.Mode()&ownerAccess != ownerAccess
	if changedMode {
		if err := os.Chmod(path, info.Mode()|ownerAccess); err != nil {
			return err
		}
	}
	file, err := os.OpenFile(path, os.O_RDWR|unix.O_NOFOLLOW|unix.O_NOATIME, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	// Like a write, punching a hole changes the mtime, and drops capabilities and set-ID bits.
	var capability [64]byte
	capabilityBytes, _ := unix.Fgetxattr(int(file.Fd()), capabilityXattr, capability[:])
	punched, err := punchZeros(ctx, file, info.Size())
	if !punched && !changedMode {
		return err
	}
	if capabilityBytes > 0 {
		err = errors.Join(err, unix.Fsetxattr(int(file.Fd()), capabilityXattr, capability[:capabilityBytes], 0))
	}
	return errors.Join(err, file.Chmod(info.Mode()), os.Chtimes(path, time.Time{}, info.ModTime()))
}

// punchZeros reports whether it has tried to change the file.
func punchZeros(ctx context.Context, file *os.File, size int64) (punched bool, err error) {
	buffer := buffers.Get().(*[bufferBytes]byte)
	defer buffers.Put(buffer)
	var holeStart int64 // Everything from here to the block that is being examined is zeros or a hole.
	var sawZeros bool
	endHole := func(end int64) {
		if sawZeros && err == nil {
			const mode = unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE
			punched, err = true, unix.Fallocate(int(file.Fd()), mode, holeStart, end-holeStart)
		}
		holeStart, sawZeros = end+holeBytes, false
	}
	for offset := int64(0); offset < size && err == nil; {
		start, _, seekErr := NextData(int(file.Fd()), offset, size)
		start = min(start, size) &^ (holeBytes - 1)
		sawZeros = sawZeros || start > offset // Space that is preallocated passes for a hole.
		n, readErr := file.ReadAt(buffer[:], start)
		if errors.Is(readErr, io.EOF) {
			readErr = nil
		}
		if err = errors.Join(seekErr, readErr, context.Cause(ctx)); err != nil {
			return punched, err
		}
		for at := 0; at < n; at += holeBytes {
			if startsWithZeros(buffer[at:n]) {
				sawZeros = true
			} else {
				endHole(start + int64(at))
			}
		}
		offset = start + bufferBytes
	}
	if holeStart < size {
		endHole(size)
	}
	return punched, err
}

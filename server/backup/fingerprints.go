package backup

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"stowage.dev/stowage/store/durable"
	"stowage.dev/stowage/store/snapshot"
)

const (
	fingerprintsHeader = "stowage-fingerprints-1 "
	hashBytes          = 8
	idDigits           = 24
)

// fingerprint consists of two hashes of a file, which together reveal a change that restic would miss. The first
// hashBytes are a hash of all that restic compares: the path, size and mtime. The rest is a hash of the file's version,
// which changes whenever its content may have.
type fingerprint [2 * hashBytes]byte

// fingerprints describes the regular files of a snapshot. It is sorted.
type fingerprints []fingerprint

func compareFingerprints(a, b fingerprint) int { return bytes.Compare(a[:], b[:]) }
func compareMetadata(a, b fingerprint) int     { return bytes.Compare(a[:hashBytes], b[:hashBytes]) }

func takeFingerprints(ctx context.Context, point snapshot.Point) (all fingerprints, _ error) {
	var names []string // The path of the last file.
	for file, err := range point.Index(ctx) {
		if err != nil {
			return nil, err
		}
		depth, name, err := snapshot.ParseFileKey(file.Key)
		if err != nil || depth > len(names) {
			return nil, fmt.Errorf("the index lists %.60q out of order", file.Key)
		}
		names = append(names[:depth], name)
		path := filepath.Join(names...)
		info, err := os.Lstat(filepath.Join(point.Dir(), path))
		if err != nil {
			return nil, err
		}
		if info.Mode().IsRegular() {
			metadataHash := sha256.Sum256(fmt.Appendf(nil, "%d %d %s", info.Size(), info.ModTime().UnixNano(), path))
			version := sha256.Sum256(file.Version[:])
			all = append(all, fingerprint(append(metadataHash[:hashBytes], version[:hashBytes]...)))
		}
	}
	slices.SortFunc(all, compareFingerprints)
	return all, nil
}

// hasHiddenChangeSince reports whether some file has changed in a way that restic would not notice.
func (f fingerprints) hasHiddenChangeSince(old fingerprints) bool {
	return slices.ContainsFunc(f, func(file fingerprint) bool {
		_, looksSame := slices.BinarySearchFunc(old, file, compareMetadata)
		_, isSame := slices.BinarySearchFunc(old, file, compareFingerprints)
		return looksSame && !isSame
	})
}

// save stores the fingerprints of a backup, followed by a checksum.
func (f fingerprints) save(path, backupID string) error {
	data := []byte(fingerprintsHeader + backupID)
	for _, file := range f {
		data = append(data, file[:]...)
	}
	sum := sha256.Sum256(data)
	return durable.WriteFile(path, append(data, sum[:]...), 0o600)
}

// loadFingerprints returns no ID for a file that is missing, damaged or in another format.
func loadFingerprints(path string) (backupID string, f fingerprints) {
	data, _ := os.ReadFile(path)
	end := len(data) - sha256.Size
	if end < 0 || sha256.Sum256(data[:end]) != [sha256.Size]byte(data[end:]) {
		return "", nil
	}
	data, ok := bytes.CutPrefix(data[:end], []byte(fingerprintsHeader))
	if !ok || len(data) < idDigits || (len(data)-idDigits)%len(fingerprint{}) != 0 {
		return "", nil
	}
	for file := range slices.Chunk(data[idDigits:], len(fingerprint{})) {
		f = append(f, fingerprint(file))
	}
	return string(data[:idDigits]), f
}

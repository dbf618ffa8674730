package restic

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// damagedDirName is the directory of a repository to which [Repository.Repair] moves damaged packs.
const damagedDirName = "damaged"

var (
	packsRead   = regexp.MustCompile(`(\d+) / (\d+) packs`)
	wrongPack   = regexp.MustCompile(`(?i)pack ID does not match|pack \S+ contains \d+ errors`)
	repairPacks = regexp.MustCompile(`(?m)^restic repair packs((?: [0-9a-f]{64})+)$`)
)

// Check reads all data in the repository. It returns [ErrDamaged] if some is missing or wrong. The progress function,
// if not nil, receives how many packs have been read, and how many there are.
func (r *Repository) Check(ctx context.Context, progress func(done, total int64)) error {
	output := &lineWriter{each: func(line []byte) {
		if parts := packsRead.FindSubmatch(line); parts != nil && progress != nil {
			done, _ := strconv.ParseInt(string(parts[1]), 10, 64)
			total, _ := strconv.ParseInt(string(parts[2]), 10, 64)
			progress(done, total)
		}
	}}
	c := command{args: []string{"check", "--read-data"}, stdout: output, background: true}
	if r.ReadOnly {
		c.args = append(c.args, "--no-lock")
	}
	messages, err := r.run(ctx, c)
	// restic has other words for an index that it cannot load.
	if failure, ok := errors.AsType[*Error](err); ok && failure.Kind == nil &&
		strings.Contains(messages, "LoadIndex returned errors") {
		failure.Kind = ErrDamaged
	}
	return err
}

// Repair makes the repository's index list only intact data, given the error of a [Repository.Check]. restic never
// uploads what its index lists, so until then every new backup inherits the damage. Afterwards, a backup of the same
// data also completes the older snapshots that use it. Repair changes no snapshot.
func (r *Repository) Repair(ctx context.Context, checkErr error) error {
	var messages string
	if failure, ok := errors.AsType[*Error](checkErr); ok {
		messages = failure.stderr
	}
	advice := repairPacks.FindStringSubmatch(messages)
	if advice != nil {
		// restic saves the intact blobs of these packs. It copies each pack to its working directory first.
		dir, err := os.MkdirTemp(r.TempDir, "repair-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		for some := range slices.Chunk(strings.Fields(advice[1]), idsPerCommand) {
			if _, err := r.run(ctx, command{args: append([]string{"repair", "packs"}, some...), dir: dir}); err != nil {
				return err
			}
		}
	} else if r.Directory() != "" {
		if err := moveDamagedPacks(ctx, r.Directory()); err != nil {
			return fmt.Errorf("moving damaged packs aside: %w", err)
		}
	} else if wrongPack.MatchString(messages) {
		return fmt.Errorf("restic %s cannot remove a damaged pack from this kind of repository; install 0.17 or "+
			"newer, or delete the pack that `restic check --read-data` names", r.Program.Version)
	}
	args := []string{"rebuild-index"}
	if r.Program.Version.AtLeast(Version{0, 16, 0}) {
		args = []string{"repair", "index"}
	}
	_, err := r.run(ctx, command{args: args, stdout: io.Discard, background: true})
	return err
}

// moveDamagedPacks does for a directory what an older restic has no command for. A pack's name is its SHA-256.
func moveDamagedPacks(ctx context.Context, repository string) error {
	return filepath.WalkDir(filepath.Join(repository, "data"), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || len(entry.Name()) != hex.EncodedLen(sha256.Size) {
			return err
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		digest, err := digestOf(path)
		if err != nil || digest == entry.Name() {
			return err
		}
		aside := filepath.Join(repository, damagedDirName)
		if err := os.MkdirAll(aside, 0o700); err != nil {
			return err
		}
		return os.Rename(path, filepath.Join(aside, entry.Name()))
	})
}

func digestOf(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	return hex.EncodeToString(hash.Sum(nil)), err
}

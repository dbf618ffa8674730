package pool

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
)

// adoptIn adopts dir itself as a file volume, or an image in it as a block volume.
func adoptIn(t *testing.T, p *Pool, dir string, kind Type) Manifest {
	m := newManifest(kind)
	if m.AdoptedPath = dir; kind == Block {
		m.AdoptedPath = filepath.Join(dir, "theirs.img")
		must(t, os.WriteFile(m.AdoptedPath, nil, 0o600))
		must(t, errors.Join(os.Truncate(m.AdoptedPath, m.SizeBytes), os.Chmod(m.AdoptedPath, 0o664)))
	}
	must(t, p.Volumes.Create(m))
	return m
}

// modesIn returns the mode of dir and of everything below it.
func modesIn(t *testing.T, dir string) map[string]fs.FileMode {
	modes := map[string]fs.FileMode{}
	must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			modes[path] = info.Mode()
		}
		return err
	}))
	return modes
}

func TestAnAdoptedVolumeIsRestoredAtomicallyAfterACrashAtAnyStep(t *testing.T) {
	t.Parallel()
	eachType(t, func(t *testing.T, kind Type) {
		outcomes := map[bool]int{}
		sweep(t, func(p *Pool) (func(*Pool) error, func(*Pool)) {
			dir := t.TempDir()
			m := adoptIn(t, p, dir, kind)
			put(t, p, m, "old")
			must(t, os.MkdirAll(filepath.Join(dir, "early/inside"), 0o750))
			s, modes := takeSnapshot(t, p, m), map[bool]map[string]fs.FileMode{true: modesIn(t, dir)}
			put(t, p, m, "new")
			must(t, errors.Join(os.Rename(filepath.Join(dir, "early"), filepath.Join(dir, "late")),
				os.Chmod(dir, 0o701)))
			if modes[false] = modesIn(t, dir); kind == Block { // The files beside an image are not the volume's.
				modes[true] = modes[false]
			}
			return func(p *Pool) error { return p.Restore(t.Context(), m, s, nil) }, func(p *Pool) {
				restored, err := p.Volumes.Restored(m)
				must(t, errors.Join(err, p.Volumes.CleanUpRestore(m)))
				outcomes[restored]++
				if got := get(t, p, m); got != map[bool]string{true: "old", false: "new"}[restored] {
					t.Errorf("restored is %v, and the volume holds %q", restored, got)
				}
				if diff := cmp.Diff(modes[restored], modesIn(t, dir)); diff != "" {
					t.Errorf("restored is %v, and the files differ: %s", restored, diff)
				}
				if left := scan(t, p).Restoring; len(left) > 0 {
					t.Errorf("a restore of %v still shows", left)
				}
				must(t, errors.Join(p.Volumes.Remove(m), p.Snapshots.Remove(s.ID)))
			}
		})
		if outcomes[true] < 2 || outcomes[false] < 2 {
			t.Errorf("the crashes missed one side of the commit: %v", outcomes)
		}
	})
}

func TestAnAdoptedMountPointIsRestoredUnlessAMountLiesBelowIt(t *testing.T) {
	p := add(t, Options{})
	m := adoptIn(t, p, mountTmpfs(t), File)
	put(t, p, m, "old")
	s := takeSnapshot(t, p, m)
	put(t, p, m, "new")
	below := filepath.Join(m.AdoptedPath, "below")
	must(t, os.Mkdir(below, 0o755))
	mount(t, "tmpfs", below, "tmpfs", 0, "size=1m")
	wantError(t, p.Restore(t.Context(), m, s, nil), ErrUnsuitable, "unmount it")

	must(t, unix.Unmount(below, 0))
	must(t, errors.Join(p.Restore(t.Context(), m, s, nil), p.Volumes.CleanUpRestore(m)))
	if left := names(t, m.AdoptedPath); get(t, p, m) != "old" || !slices.Equal(left, []string{"file"}) {
		t.Errorf("the volume holds %v, with %q", left, get(t, p, m))
	}
}

func TestAnAdoptedImageThatCannotBeMovedKeepsItsData(t *testing.T) {
	p := add(t, Options{})
	m := adoptIn(t, p, t.TempDir(), Block)
	s := takeSnapshot(t, p, m)
	put(t, p, m, "new")
	mount(t, m.AdoptedPath, m.AdoptedPath, "", unix.MS_BIND, "") // As a container is given a single file.
	wantError(t, p.Restore(t.Context(), m, s, nil), unix.EBUSY, "")
	must(t, p.Volumes.CleanUpRestore(m))
	if left := names(t, filepath.Dir(m.AdoptedPath)); get(t, p, m) != "new" || len(left) != 1 {
		t.Errorf("the image holds %q, among %v", get(t, p, m), left)
	}
}

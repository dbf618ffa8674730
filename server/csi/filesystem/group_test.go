package filesystem

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/test/need"
)

func groupAndMode(t *testing.T, path string) string {
	t.Helper()
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		t.Fatal(err)
	}
	return fmt.Sprintf("%d %o", stat.Gid, stat.Mode&^unix.S_IFMT)
}

func TestSetGroupChangesTheVolumeOnceAndNothingOutsideIt(t *testing.T) {
	need.Root(t)
	root, outside := t.TempDir(), filepath.Join(t.TempDir(), "outside")
	dir, file := filepath.Join(root, "dir"), filepath.Join(root, "dir", "latin-1 \xe9")
	err := errors.Join(os.Mkdir(dir, 0o700), os.WriteFile(file, nil, 0o400), os.WriteFile(outside, nil, 0o600),
		os.Symlink(outside, filepath.Join(dir, "file link")), os.Symlink(filepath.Dir(outside), dir+"/dir link"))
	if err != nil {
		t.Fatal(err)
	}
	before := groupAndMode(t, outside)
	if err := SetGroup(root, 2000); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{dir: "2000 2770", file: "2000 660", outside: before} {
		if got := groupAndMode(t, path); got != want {
			t.Errorf("%s has the group and mode %s, want %s", path, got, want)
		}
	}

	if err := errors.Join(os.Chmod(file, 0o600), SetGroup(root, 2000)); err != nil {
		t.Fatal(err)
	}
	if got := groupAndMode(t, file); got != "2000 600" {
		t.Errorf("a second pod with the same fsGroup changed the file to %s", got)
	}
}

package pool

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store/tree"
	"stowage.dev/stowage/test/fakelustre"
)

// openOnLustreClient opens a file volume that has no grants. Its pool is on the stand-in for a Lustre client, with
// quota enforcement off.
func openOnLustreClient(t *testing.T) (*Pool, Manifest, *tree.Tree) {
	filesystem := fakelustre.New(t, fakelustre.MountClient(t).Dir, fakelustre.Site{})
	p := add(t, lustreOptions(t, filesystem, "flock"))
	m := create(t, p, File)
	opened, err := p.Volumes.Acquire(m)
	must(t, err)
	t.Cleanup(opened.Release)
	return p, m, opened.Tree
}

func TestANativeClientsChangesWithinOneSecondAreSeen(t *testing.T) {
	p, m, volume := openOnLustreClient(t)
	seen := map[[2]uint64]bool{}
	for _, name := range []string{"a", "b", "c", "d", "e"} {
		must(t, os.WriteFile(filepath.Join(p.Volumes.DataPath(m), "file"), []byte(name), 0o644))
		must(t, os.WriteFile(filepath.Join(p.Volumes.DataPath(m), name), nil, 0o644))
		_, file, err := volume.Lookup(tree.Caller{}, volume.Root(), "file")
		must(t, err)
		dir, err := volume.GetAttr(volume.Root())
		must(t, err)
		for _, attr := range []tree.Attr{file, dir} {
			key := [2]uint64{attr.FileID, attr.Change}
			if seen[key] {
				t.Fatalf("after write %q, the change attribute of a file of type %d is the same", name, attr.Type)
			}
			seen[key] = true
		}
	}
}

func TestBufferedWritesStopAtTheSizeWithoutQuotaEnforcement(t *testing.T) {
	_, m, volume := openOnLustreClient(t)
	file, _, err := volume.Create(tree.Caller{}, volume.Root(), "file", tree.Creation{Open: tree.Write})
	must(t, err)
	defer file.Close()
	for offset := int64(0); offset <= m.SizeBytes && err == nil; offset += mib {
		_, _, err = file.Write(tree.Caller{}, make([]byte, mib), offset, tree.Unstable)
	}
	if !errors.Is(err, unix.ENOSPC) {
		t.Errorf("a write past the size gave %v", err)
	}
}

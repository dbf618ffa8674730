package capacity

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"stowage.dev/stowage/store"
)

// linkedModel is a model whose items are real directories of hard links.
type linkedModel struct {
	*model
	dir string
}

func (m linkedModel) Path(id store.ID) (string, error) {
	return filepath.Join(m.dir, strings.TrimRight(string(id[:]), "\x00")), nil
}

func (m linkedModel) Evict(ctx context.Context, id store.ID) {
	path, _ := m.Path(id)
	must(m.t, os.RemoveAll(path))
	m.model.Evict(ctx, id)
}

// link adds an item with one file of 1 MiB for each letter. Items that have the same letter share that file.
func (m linkedModel) link(name string, kind Kind, letters string) {
	must(m.t, os.Mkdir(filepath.Join(m.dir, name), 0o700))
	for letter := range strings.SplitSeq(letters, "") {
		path := filepath.Join(m.dir, name, letter)
		if others, _ := filepath.Glob(filepath.Join(m.dir, "*", letter)); len(others) > 0 {
			must(m.t, os.Link(others[0], path))
		} else {
			must(m.t, os.WriteFile(path, []byte(strings.Repeat("x", int(mib))), 0o600))
		}
	}
	m.edit(name, func(item *Item) { item.Kind, item.HardLinked = kind, true })
	m.use(name, Amount{int64(len(letters)) * mib, int64(len(letters))})
	if kind == Trashed {
		m.delete(name)
	}
}

func TestSharedBlocksCountOnceAndAreEvictedOnlyIfThatFreesThem(t *testing.T) {
	simulate(t, func(t *testing.T, plain *model) {
		m := linkedModel{plain, t.TempDir()}
		m.storage = m
		m.link("monday", Snapshot, "abc")
		m.link("tuesday", Snapshot, "abde")
		m.link("pinned", Trashed, "ab")
		m.link("twin", Trashed, "xyz")
		m.link("other-twin", Trashed, "xyz")
		m.disk("db", 500, 0)
		must(t, m.Refresh(t.Context()))
		space := m.Space()
		have := [...]int64{
			space.SnapshotBytes, space.TrashBytes, m.ExclusiveBytes(idOf("monday")), m.ExclusiveBytes(idOf("tuesday")),
		}
		if want := [...]int64{5 * mib, 3 * mib, mib, 2 * mib}; have != want {
			t.Errorf("the snapshots, the trash and each snapshot have %v bytes, want %v", have, want)
		}

		m.addForeign(Amount{Bytes: 980 * mib})
		m.Maintain(t.Context())
		m.requireEvicted("twin", "other-twin")
	})
}

func TestASnapshotStopsOwningTheFilesThatALaterOneLinksTo(t *testing.T) {
	simulate(t, func(t *testing.T, plain *model) {
		m := linkedModel{plain, t.TempDir()}
		m.storage = m
		require := func(inAll int64, ofMonday Amount) {
			t.Helper()
			must(t, m.Refresh(t.Context()))
			if all, own := m.Space().SnapshotBytes, m.exclusiveLocked(m.entries[idOf("monday")]); all != inAll ||
				own != ofMonday {
				t.Fatalf("the snapshots hold %d bytes and the first %v, want %d and %v", all, own, inAll, ofMonday)
			}
		}
		m.link("monday", Snapshot, "abc")
		require(3*mib, Amount{3 * mib, 3})
		m.link("tuesday", Snapshot, "abd")
		require(4*mib, Amount{mib, 1})
		m.Evict(t.Context(), idOf("tuesday"))
		require(3*mib, Amount{3 * mib, 3})
	})
}

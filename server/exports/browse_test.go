package exports_test

import (
	"errors"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/api"
	. "stowage.dev/stowage/server/storage/storagetest"
	"stowage.dev/stowage/store/tree"
)

// browse returns the handles in a volume's .snapshots, by name.
func browse(t *testing.T, files *tree.Tree) map[string]tree.Handle {
	t.Helper()
	list, _, err := files.Lookup(tree.Caller{}, files.Root(), tree.SnapshotsName)
	Must(t, err)
	handles := map[string]tree.Handle{}
	Must(t, ErrOf(files.ReadDir(tree.Caller{}, list, 0, true, func(entry *tree.Entry) bool {
		Must(t, entry.Err)
		handles[entry.Name] = entry.Handle
		return true
	})))
	return handles
}

func TestClientsSeeOnlyTheCompleteSnapshotsOfTheirVolume(t *testing.T) {
	t.Parallel()
	a := New(t)
	a.Create(Request("home", api.TypeFile))
	a.Snapshot("home", "earlier")
	Must(t, a.Volumes.Delete(a.Ctx, "home"))
	a.Create(Request("home", api.TypeFile))
	a.Create(Request("other", api.TypeFile))
	a.Snapshot("other", "others")
	client := a.Attach("home")
	Equal(t, len(browse(t, client.Tree)), 0)

	// Look at every step that the pool takes, also the one that completes the snapshot's data.
	steps := 0
	a.AtStep(func(_, name string) error {
		if strings.HasPrefix(name, "rename") || name == "copy" {
			steps++
			Equal(t, len(browse(t, client.Tree)), 0)
		}
		return nil
	})
	a.Snapshot("home", "monday")
	a.AtStep(func(string, string) error { return nil })
	Equal(t, steps >= 2, true)
	monday := browse(t, client.Tree)["monday"]
	client.Detach()

	a.Restart()
	client, other := a.Attach("home"), a.Attach("other")
	defer client.Detach()
	defer other.Detach()
	Must(t, ErrOf(client.Tree.GetAttr(monday)))
	Equal(t, errors.Is(ErrOf(other.Tree.GetAttr(monday)), unix.ESTALE), true)

	staleInTime := false
	a.AtStep(func(_, name string) error {
		if name == "remove a directory" {
			staleInTime = errors.Is(ErrOf(client.Tree.GetAttr(monday)), unix.ESTALE)
		}
		return nil
	})
	Must(t, a.Snapshots.Delete(a.Ctx, "home@monday"))
	Equal(t, staleInTime, true)
	Equal(t, len(browse(t, client.Tree)), 0)
}

package snapshots_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"stowage.dev/stowage/api"
	. "stowage.dev/stowage/server/storage/storagetest"
	"stowage.dev/stowage/test/await"
)

func TestAFileThatKeepsChangingIsNamedOnTheSnapshot(t *testing.T) {
	a := New(t)
	request := Request("share", api.TypeFile)
	request.Protocols = []api.Protocol{api.ProtocolSMB}
	v := Got(a.Catalog.Find(a.Create(request).ID))(t)
	onDisk := Got(v.Pool.Online())(t)
	path := filepath.Join(onDisk.Volumes.DataPath(v.Record().Manifest), "mail.pst")
	Must(t, os.WriteFile(path, []byte(strings.Repeat("x", int(2*MiB))), 0o600))
	file := Got(os.OpenFile(path, os.O_WRONLY, 0))(t)
	defer file.Close()

	ctx, stop := context.WithCancel(t.Context())
	var writer sync.WaitGroup
	defer writer.Wait()
	defer stop()
	writer.Go(func() {
		for n := 0; ctx.Err() == nil; n++ {
			_, _ = file.WriteAt(fmt.Append(nil, n), 0)
		}
	})
	var snapshot api.Snapshot
	attempt := 0
	await.Until(t, "the writer runs during every attempt to copy its file", func() bool {
		if attempt++; attempt > 1 {
			Must(t, a.Snapshots.Delete(a.Ctx, snapshot.ID))
		}
		snapshot = a.Snapshot("share", fmt.Sprint("s", attempt))
		return snapshot.UnstableFiles != nil
	})
	stop()
	writer.Wait()
	Equal(t, *snapshot.UnstableFiles, api.UnstableFiles{Count: 1, Paths: []string{"mail.pst"}})
	Equal(t, strings.HasPrefix(snapshot.Caveat, `"mail.pst" kept changing`), true)
	Equal(t, len(a.EventsOf("snapshot.unstable_files")), 1)

	// A hold rewrites the manifest.
	Equal(t, Got(a.Snapshots.Hold(a.Ctx, snapshot.ID))(t).UnstableFiles, snapshot.UnstableFiles)
	Equal(t, Got(onDisk.Scan())(t).Snapshots[0].Unstable.Paths, []string{"mail.pst"})
	Equal(t, a.Snapshot("share", "quiet").UnstableFiles == nil, true)
}

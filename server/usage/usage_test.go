package usage_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"stowage.dev/stowage/api"
	. "stowage.dev/stowage/server/storage/storagetest"
	"stowage.dev/stowage/test/await"
)

func usedMiB(a *Appliance, name string) int64 { return a.Await(name).UsedBytes / MiB }

func TestUsageIsMeasuredAgainWhileARestoreFreesBlocks(t *testing.T) {
	t.Parallel()
	a := New(t)
	a.CreateUsing("db", 8*MiB, 4*MiB)
	a.Snapshot("db", "s")
	a.Quiesce()
	a.Ahead.Add(int64(time.Hour))
	Got(a.Snapshots.Restore(a.Ctx, "db@s"))(t)
	Equal(t, usedMiB(a, "db"), 4)

	// Blocks go some seconds after the restore, as they do on Lustre.
	image := a.Table.ByName("db").Export().Path
	a.Ahead.Add(int64(5 * time.Second))
	Must(t, os.Truncate(image, 2*MiB))
	Equal(t, usedMiB(a, "db"), 2)

	// After that, an idle disk costs no more measurements.
	a.Ahead.Add(int64(time.Hour))
	Equal(t, usedMiB(a, "db"), 2)
	Must(t, os.Truncate(image, MiB))
	Equal(t, usedMiB(a, "db"), 2)
}

func TestWhatOtherProgramsWriteToAnIdleVolumeIsMeasured(t *testing.T) {
	t.Parallel()
	a := New(t, Busy)
	a.Create(api.CreateVolume{Name: "photos", AdoptPath: a.Path("photos")})
	for total, name := range []string{"one", "two"} {
		Must(t, os.WriteFile(filepath.Join(a.Path("photos"), name), make([]byte, MiB), 0o600))
		await.Until(t, "the new file is counted", func() bool {
			a.Ahead.Add(int64(time.Minute))
			return usedMiB(a, "photos") == int64(total+1)
		})
	}
}

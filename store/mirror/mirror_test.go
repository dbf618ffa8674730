package mirror

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store/disk"
	"stowage.dev/stowage/test/require"
)

const diskBytes = 8<<20 + 512

func openDisk(t *testing.T, options disk.Options) *disk.Disk {
	options.Path = filepath.Join(t.TempDir(), "image")
	require.NoError(t, errors.Join(os.WriteFile(options.Path, nil, 0o600), os.Truncate(options.Path, diskBytes)))
	d, err := disk.Open(options)
	require.NoError(t, err)
	t.Cleanup(func() { _ = d.Close() })
	return d
}

func requireIdentical(t *testing.T, a, b *disk.Disk) {
	dataA, errA := os.ReadFile(a.Image().Name())
	dataB, errB := os.ReadFile(b.Image().Name())
	require.NoError(t, errors.Join(errA, errB))
	require.True(t, bytes.Equal(dataA, dataB), "the disks differ")
}

// Unthrottled, the client changes every chunk in less time than one pass takes, so the copy would never catch up.
func TestAFastWriterIsSlowedDownUntilTheCopyCatchesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := openDisk(t, disk.Options{Fdatasync: func(int) error { return nil }})
		var next int64
		writeFor := func(duration time.Duration) {
			for end := time.Now().Add(duration); time.Now().Before(end); time.Sleep(time.Millisecond) {
				next++
				_, err := source.WriteAt([]byte{byte(next)}, next*chunkBytes%(diskBytes-512))
				require.NoError(t, err)
			}
		}
		target := openDisk(t, disk.Options{Fdatasync: func(int) error {
			writeFor(200 * time.Millisecond)
			return nil
		}})
		m := Start(source, target)
		defer m.Stop()
		require.NoError(t, m.CatchUp(t.Context(), func(int64) {}))
		require.True(t, m.pendingBytes() <= 2*fewPendingBytes, "%d bytes are pending", m.pendingBytes())

		writeFor = func(time.Duration) {}
		m.Unthrottle()
		require.NoError(t, errors.Join(source.Discard(chunkBytes/2, 3<<20), source.Grow(2*diskBytes)))
		_, err := source.WriteAt([]byte("end"), 2*diskBytes-3)
		require.NoError(t, err)
		release, err := m.Finish(t.Context())
		release()
		require.NoError(t, err)
		requireIdentical(t, source, target)
	})
}

// After a failed sync the source's data may revert, and no observer is told.
func TestAFailedSyncOfTheSourceFailsTheCopy(t *testing.T) {
	source := openDisk(t, disk.Options{Fdatasync: func(int) error { return unix.EIO }, OnSyncFailure: func(error) {}})
	m := Start(source, openDisk(t, disk.Options{}))
	defer m.Stop()
	require.NoError(t, m.CatchUp(t.Context(), func(int64) {}))
	require.Error(t, source.Flush(), "a sync failed")
	release, err := m.Finish(t.Context())
	release()
	require.Error(t, err, "a sync failed")
}

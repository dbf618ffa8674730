package snapshot

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"io"
	"testing"

	"stowage.dev/stowage/test/require"
)

// archiveOf returns a tar archive of files, given as names and contents in turn.
func archiveOf(pairs ...string) []byte {
	var archive bytes.Buffer
	files := tar.NewWriter(&archive)
	for i := 0; i < len(pairs); i += 2 { // Writing to a buffer cannot fail.
		_ = files.WriteHeader(&tar.Header{Name: "data/" + pairs[i], Size: int64(len(pairs[i+1]))})
		_, _ = io.WriteString(files, pairs[i+1])
	}
	_ = files.Close()
	return archive.Bytes()
}

// smallDisk is a sink for a disk of four bytes.
type smallDisk struct {
	data      [4]byte
	committed bool
}

func (d *smallDisk) Apply(_ context.Context, change Change) (err error) {
	if _, err = checkDiskChange(change, int64(len(d.data))); err == nil && change.Op == Put {
		_, err = change.Data.ReadAt(d.data[:], 0)
	}
	return err
}

func (d *smallDisk) Commit(context.Context) error {
	d.committed = true
	return nil
}

func (d *smallDisk) receive(archive []byte) error {
	return SendDiskArchive(context.Background(), bytes.NewReader(archive), int64(len(d.data)), d, func(int64) {})
}

func describedAs(format int) string {
	return fmt.Sprintf(`{"version":%d,"size_bytes":4,"band_bytes":%d,"bands":1}`, format, BandBytes)
}

func TestOnlyACompleteArchiveOfADiskIsCommitted(t *testing.T) {
	first, described := band{}.fileName(), describedAs(diskFormat)
	for _, archive := range [][]byte{archiveOf(first, "abcd", "disk-1.json", described), archiveOf(imageName, "abcd")} {
		var disk smallDisk
		require.NoError(t, disk.receive(archive))
		require.True(t, disk.committed && string(disk.data[:]) == "abcd", "got %+v", disk)
	}
	for words, archive := range map[string][]byte{
		"it has 0 bands":  archiveOf("disk-1.json", described),
		"it has 1 bands":  archiveOf(first, "abcd"),
		"reading band 0":  archiveOf(first, "ab", "disk-1.json", described),
		"does not belong": archiveOf(first, "abcd", first, "efgh", "disk-1.json", described),
		"upgrade Stowage": archiveOf(first, "abcd", "disk-1.json", describedAs(diskFormat+1)),
	} {
		var disk smallDisk
		require.Error(t, disk.receive(archive), words)
		require.True(t, !disk.committed, "it was committed although %s", words)
	}
}

func FuzzSendDiskArchive(f *testing.F) {
	f.Add(archiveOf(band{}.fileName(), "abcd", "disk-1.json", describedAs(diskFormat)))
	f.Fuzz(func(t *testing.T, archive []byte) {
		var disk smallDisk
		require.Equal(t, disk.receive(archive) == nil, disk.committed)
	})
}

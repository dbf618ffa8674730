package backup

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/restic"
	"stowage.dev/stowage/test/require"
)

var someEntry = entry{Backup: api.Backup{ID: strings.Repeat("a", 24), VolumeID: strings.Repeat("b", 24)}}

func TestANewerFormatIsNeitherListedNorPruned(t *testing.T) {
	s := &Service{config: Config{ApplianceID: "us"}}
	for format, known := range map[string]int{"format=1": 1, "format=2": 0} {
		found := parseContents([]restic.Snapshot{
			{ID: "data", Tags: []string{format, "appliance=us", tagBackup + someEntry.ID}},
			{ID: "manifest", Tags: []string{format, "appliance=us", someEntry.tag()}},
			{ID: "partial", Tags: []string{format, "appliance=us", tagBackup + "c"}},
			{ID: "theirs", Tags: []string{format, "appliance=them", tagBackup + "d"}},
		})
		require.Equal(t, known, len(found.backups))
		require.Equal(t, []string{"partial"}[:known], s.unused(found, nil))
	}
}

func TestAMountPointWithoutItsDiskIsNoticed(t *testing.T) {
	point := filepath.Join(t.TempDir(), "usb disk")
	require.NoError(t, os.Mkdir(point, 0o700))
	fstab := "/dev/a / ext4\n#/dev/b /tmp ext4\n/dev/c none swap\n/dev/d " +
		strings.ReplaceAll(point, " ", `\040`) + " xfs"
	require.Equal(t, point, missingMount(fstab, point+"/stowage"))
	require.Equal(t, "", missingMount(fstab, point+"2"))
}

func FuzzParseContents(f *testing.F) {
	f.Add(someEntry.tag())
	f.Fuzz(func(t *testing.T, tag string) {
		found := parseContents([]restic.Snapshot{{ID: "x", Tags: []string{"format=1", tagBackup + someEntry.ID, tag}}})
		for _, e := range found.backups {
			require.True(t, e.ID == someEntry.ID && api.IsID(e.VolumeID), "got %+v", e)
		}
	})
}

// Two targets may name one repository, and the other's backup may be complete by the time that this one cleans up.
func TestDataThatWasBeingWrittenDuringAListingIsNotUnused(t *testing.T) {
	s := &Service{config: Config{ApplianceID: "ours"}}
	found := parseContents([]restic.Snapshot{{ID: "data", Tags: s.tags("group", tagBackup+"1")}})
	require.Equal(t, []string{"data"}, s.unused(found, nil))
	found.writing = map[string]bool{"group": true}
	require.Equal(t, nil, s.unused(found, nil))
	found.writing, found.raced = nil, true
	require.Equal(t, nil, s.unused(found, nil))
}

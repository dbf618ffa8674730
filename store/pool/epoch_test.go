package pool

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func versionOf(t *testing.T, path string) int {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	var file versioned[json.RawMessage]
	must(t, json.Unmarshal(data, &file))
	return file.Version
}

func TestOnlyAChangeOfOwnerStartsAnEpoch(t *testing.T) {
	p := add(t, Options{})
	first := p.Epochs.Current()
	if p = reopen(t, p); p.Epochs.Current() != first || first.Number != FirstEpoch || first.BeganAt.IsZero() {
		t.Errorf("a restart turned epoch %+v into %+v", first, p.Epochs.Current())
	}
	must(t, p.Close())
	if p = reopen(t, add(t, p.options)); p.Epochs.Current().Number != FirstEpoch+1 {
		t.Errorf("after a takeover, the epoch is %+v", p.Epochs.Current())
	}
	must(t, p.Epochs.Begin(7))
	if p = reopen(t, p); p.Epochs.Current().Number != 8 {
		t.Errorf("the epoch after number 7 is %+v", p.Epochs.Current())
	}
}

func TestAVersion1PoolOpensAndThenKeepsTheOlderReleaseOut(t *testing.T) {
	p := add(t, Options{})
	m := create(t, p, Block)
	s := takeSnapshot(t, p, m)
	before := scan(t, p)
	manifest := filepath.Join(p.dir.volumeDir(m.ID), manifestName)
	for _, path := range []string{
		p.dir.path(markerName), manifest, filepath.Join(p.dir.snapshotDir(s.ID), manifestName),
	} {
		if version := versionOf(t, path); version != 2 {
			t.Fatalf("%s has version %d", path, version)
		}
		data, err := os.ReadFile(path)
		must(t, err)
		must(t, os.WriteFile(path, bytes.Replace(data, []byte(`"version": 2`), []byte(`"version": 1`), 1), 0o600))
	}
	must(t, os.Remove(p.dir.path(epochName)))

	p = reopen(t, p)
	if diff := cmp.Diff(before, scan(t, p)); diff != "" {
		t.Error(diff)
	}
	must(t, p.Volumes.SaveManifest(m)) // This also verifies that the marker is still the file that carries the lock.
	for path, want := range map[string]int{
		p.dir.path(markerName): 2, manifest: 2, p.dir.path(epochName): 1, p.dir.path(ownerName): 1,
	} {
		if version := versionOf(t, path); version != want {
			t.Errorf("%s has version %d, want %d", path, version, want)
		}
	}
	if epoch := p.Epochs.Current(); epoch.Number != FirstEpoch {
		t.Errorf("the upgrade started epoch %+v", epoch)
	}
}

func TestANewerEpochFileIsRefusedAndADamagedOneReplaced(t *testing.T) {
	p := add(t, Options{})
	must(t, os.WriteFile(p.dir.path(epochName), []byte("{"), 0o600))
	p = reopen(t, p)
	if version := versionOf(t, p.dir.path(epochName)); version != 1 {
		t.Errorf("the replacement has version %d", version)
	}
	must(t, p.Close())
	must(t, os.WriteFile(p.dir.path(epochName), []byte(`{"version":2}`), 0o600))
	_, err := Open(p.options, p.ID())
	wantError(t, err, ErrNewer, "upgrade Stowage")
}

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
	first := p.Epoch()
	if p = reopen(t, p); p.Epoch() != first || first.Number != FirstEpoch || first.BeganAt.IsZero() {
		t.Errorf("a restart turned epoch %+v into %+v", first, p.Epoch())
	}
	must(t, p.Close())
	if p = reopen(t, add(t, p.options)); p.Epoch().Number != FirstEpoch+1 {
		t.Errorf("after a takeover, the epoch is %+v", p.Epoch())
	}
	must(t, p.BeginEpoch(7))
	if p = reopen(t, p); p.Epoch().Number != 8 {
		t.Errorf("the epoch after number 7 is %+v", p.Epoch())
	}
}

func TestAVersion1PoolOpensAndThenKeepsTheOlderReleaseOut(t *testing.T) {
	p := add(t, Options{})
	m := create(t, p, Block)
	s := takeSnapshot(t, p, m)
	before := scan(t, p)
	manifest := filepath.Join(p.volumeDir(m.ID), manifestName)
	for _, path := range []string{p.path(markerName), manifest, filepath.Join(p.snapshotDir(s.ID), manifestName)} {
		if version := versionOf(t, path); version != 2 {
			t.Fatalf("%s has version %d", path, version)
		}
		data, err := os.ReadFile(path)
		must(t, err)
		must(t, os.WriteFile(path, bytes.Replace(data, []byte(`"version": 2`), []byte(`"version": 1`), 1), 0o600))
	}
	must(t, os.Remove(p.path(epochName)))

	p = reopen(t, p)
	if diff := cmp.Diff(before, scan(t, p)); diff != "" {
		t.Error(diff)
	}
	must(t, p.SaveManifest(m)) // This also verifies that the marker is still the file that carries the lock.
	for path, want := range map[string]int{
		p.path(markerName): 2, manifest: 2, p.path(epochName): 1, p.path(ownerName): 1,
	} {
		if version := versionOf(t, path); version != want {
			t.Errorf("%s has version %d, want %d", path, version, want)
		}
	}
	if epoch := p.Epoch(); epoch.Number != FirstEpoch {
		t.Errorf("the upgrade started epoch %+v", epoch)
	}
}

func TestANewerEpochFileIsRefusedAndADamagedOneReplaced(t *testing.T) {
	p := add(t, Options{})
	must(t, os.WriteFile(p.path(epochName), []byte("{"), 0o600))
	p = reopen(t, p)
	if version := versionOf(t, p.path(epochName)); version != 1 {
		t.Errorf("the replacement has version %d", version)
	}
	must(t, p.Close())
	must(t, os.WriteFile(p.path(epochName), []byte(`{"version":2}`), 0o600))
	_, err := Open(p.options, p.ID())
	wantError(t, err, ErrNewer, "upgrade Stowage")
}

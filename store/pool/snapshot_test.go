package pool

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// readBack returns what put had written when a snapshot was taken.
func readBack(t *testing.T, p *Pool, s Snapshot) string {
	t.Helper()
	clone := newManifest(s.Type)
	job, err := p.Volumes.BeginClone(clone, p.Snapshots.Source(s))
	must(t, run(t, job, err))
	return get(t, p, clone)
}

func prepare(t *testing.T, p *Pool, m Manifest, previous *Snapshot) (Snapshot, *Job) {
	t.Helper()
	s := newSnapshot(m)
	job, err := p.Snapshots.Prepare(m, s, previous)
	must(t, err)
	return s, job
}

func TestVolumesOfBothTypesInTwoPoolsGetOnePointInTime(t *testing.T) {
	p, other := add(t, Options{}), add(t, Options{})
	block, files := create(t, p, Block), create(t, other, File)
	write := func(text string) {
		put(t, p, block, text)
		put(t, other, files, text)
	}
	write("one")
	ofBlock, blockJob := prepare(t, p, block, nil)
	ofFiles, filesJob := prepare(t, other, files, nil)
	write("two")
	must(t, FixTogether(t.Context(), filesJob, blockJob))
	write("end")
	must(t, errors.Join(run(t, blockJob, nil), run(t, filesJob, nil)))
	if a, b := readBack(t, p, ofBlock), readBack(t, other, ofFiles); a != "two" || b != "two" {
		t.Errorf("the snapshots hold %q and %q", a, b)
	}
}

func TestASnapshotWithoutAPointInTimeFails(t *testing.T) {
	eachType(t, func(t *testing.T, kind Type) {
		p := add(t, Options{})
		m := create(t, p, kind)
		_, first := prepare(t, p, m, nil)
		_, second := prepare(t, p, m, nil)
		if FixTogether(t.Context(), first, second) == nil || run(t, first, nil) == nil || run(t, second, nil) == nil {
			t.Error("two snapshots of one volume were accepted as a group")
		}
		if contents := scan(t, p); len(contents.Snapshots) != 0 || len(p.slots.byID) != 0 {
			t.Errorf("found %+v, with %d volumes open", contents, len(p.slots.byID))
		}
	})
}

func TestRemovingThePreviousSnapshotWaitsForTheNextOne(t *testing.T) {
	p := add(t, Options{})
	m := create(t, p, Block)
	put(t, p, m, "one")
	previous := takeSnapshot(t, p, m)
	s, job := prepare(t, p, m, &previous)
	must(t, FixTogether(t.Context(), job))
	removed := make(chan error, 1)
	go func() { removed <- p.Snapshots.Remove(previous.ID) }()
	select {
	case err := <-removed:
		t.Fatalf("the removal did not wait: %v", err)
	case <-time.After(50 * time.Millisecond):
	}
	must(t, errors.Join(run(t, job, nil), <-removed))

	// A previous snapshot that is gone gives a full copy.
	last, job := prepare(t, p, m, &previous)
	must(t, run(t, job, FixTogether(t.Context(), job)))
	if a, b := readBack(t, p, s), readBack(t, p, last); a != "one" || b != "one" || len(p.slots.byID) != 0 {
		t.Errorf("the snapshots hold %q and %q, and %d slots are left", a, b, len(p.slots.byID))
	}
}

func TestASnapshotThatIsOneImageStillWorks(t *testing.T) {
	p := add(t, Options{})
	m := create(t, p, Block)
	put(t, p, m, "new")
	old := newSnapshot(m)
	image := filepath.Join(p.Snapshots.Path(old.ID), imageName)
	must(t, os.MkdirAll(filepath.Dir(image), 0o700))
	must(t, errors.Join(saveManifest(p.dir, p.dir.snapshotDir(old.ID), old.ID, old),
		os.WriteFile(image, []byte("old"), 0o600), os.Truncate(image, m.SizeBytes)))
	must(t, errors.Join(p.Restore(t.Context(), m, old, nil), p.Volumes.CleanUpRestore(m)))
	next, job := prepare(t, p, m, &old)
	must(t, run(t, job, FixTogether(t.Context(), job)))
	if a, b := readBack(t, p, old), readBack(t, p, next); a != "old" || b != "old" || len(scan(t, p).Snapshots) != 2 {
		t.Errorf("the snapshots hold %q and %q", a, b)
	}
}

func TestAClosedOrRestoredDiskKnowsThatItIsUnchanged(t *testing.T) {
	p := add(t, Options{})
	m := create(t, p, Block)
	want := func(previous *Snapshot, bands int64) {
		t.Helper()
		got, err := p.Snapshots.Estimate(context.Background(), m, previous)
		if err != nil || got.Inodes != bands || (got.Bytes > 0) != (bands > 0) {
			t.Fatalf("the estimate is %+v, %v; want %d bands", got, err, bands)
		}
	}
	put(t, p, m, "one")
	s := takeSnapshot(t, p, m)
	p = reopen(t, p)
	want(&s, 0)
	want(nil, 1)
	put(t, p, m, "two")
	want(&s, 1)
	must(t, errors.Join(p.Restore(t.Context(), m, s, nil), p.Volumes.CleanUpRestore(m)))
	want(&s, 0)
}

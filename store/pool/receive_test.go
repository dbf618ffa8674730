package pool

import (
	"slices"
	"testing"

	"stowage.dev/stowage/store/snapshot"
)

func openPoint(t *testing.T, p *Pool, s Snapshot) snapshot.Point {
	t.Helper()
	point, err := p.Snapshots.Open(t.Context(), s)
	must(t, err)
	return point
}

func indexOf(t *testing.T, point snapshot.Point) (entries []snapshot.Entry) {
	for entry, err := range point.Index(t.Context()) {
		must(t, err)
		entries = append(entries, entry)
	}
	return entries
}

func TestAReplicaOfEitherTypeNeedsNoBranch(t *testing.T) {
	eachType(t, func(t *testing.T, kind Type) {
		source, target := add(t, Options{}), add(t, Options{})
		m, replica := create(t, source, kind), newManifest(kind)
		var base *Snapshot
		for _, text := range []string{"one", "two"} {
			put(t, source, m, text)
			s := takeSnapshot(t, source, m)
			var since snapshot.Index
			receiveVolume := target.Volumes.Receive
			if base != nil {
				since, receiveVolume = openPoint(t, target, *base).Index(t.Context()), target.Volumes.Update
			}
			receiver, err := target.Snapshots.Receive(t.Context(), s, base)
			must(t, err)
			must(t, snapshot.Send(t.Context(), openPoint(t, source, s), since, receiver, nil))
			must(t, receiver.Close())

			receiver, err = receiveVolume(replica)
			must(t, err)
			if base != nil {
				_, err = target.Volumes.Acquire(replica)
				wantError(t, err, ErrInUse, "is receiving changes")
			}
			must(t, snapshot.Send(t.Context(), openPoint(t, target, s), since, receiver, nil))
			must(t, receiver.Close())
			if a, b := readBack(t, target, s), get(t, target, replica); a != text || b != text {
				t.Errorf("the snapshot holds %q and the volume %q; want %q", a, b, text)
			}
			if !slices.Equal(indexOf(t, openPoint(t, source, s)), indexOf(t, openPoint(t, target, s))) {
				t.Error("the copy of the snapshot has another index")
			}
			base = &s
		}
		put(t, target, replica, "new")
		if got := readBack(t, target, *base); got != "two" || len(target.slots.byID) != 0 {
			t.Errorf("after a write to the volume the snapshot holds %q; %d slots are left",
				got, len(target.slots.byID))
		}
		_, err := target.Volumes.Receive(replica)
		wantError(t, err, ErrExists, "already has its data")
		must(t, target.Snapshots.Remove(base.ID))
		_, err = target.Snapshots.Receive(t.Context(), newSnapshot(m), base)
		wantError(t, err, ErrDamaged, "is gone")
	})
}

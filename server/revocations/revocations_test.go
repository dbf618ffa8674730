package revocations

import (
	"errors"
	"path/filepath"
	"slices"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/inventory"
)

// failingStore fails each write while err is set.
type failingStore struct {
	*inventory.DB
	err error
}

func (s *failingStore) ReplaceRevocations(volumeID string, rows []inventory.Revocation) error {
	if s.err != nil {
		return s.err
	}
	return s.DB.ReplaceRevocations(volumeID, rows)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestARevocationIsPendingUntilItsEndIsStored(t *testing.T) {
	db, err := inventory.Open(filepath.Join(t.TempDir(), inventory.FileName))
	must(t, err)
	defer db.Close()
	disk, volume := &failingStore{DB: db}, store.NewID()
	restart := func() *Tracker {
		tracker, err := Load(disk)
		must(t, err)
		return tracker
	}
	writer, reader := api.Grant{Who: "192.0.2.1"}, api.Grant{Who: "192.0.2.1", ReadOnly: true}
	other := api.Grant{Who: "192.0.2.2"}
	expect := func(tracker *Tracker, recorded, enforced, confirmed []api.Grant) {
		t.Helper()
		pending := tracker.Pending(volume)
		if got := pending.Enforced(recorded); !slices.Equal(got, enforced) {
			t.Errorf("enforced: %v, want %v", got, enforced)
		}
		if got := pending.Confirmed(recorded); !slices.Equal(got, confirmed) {
			t.Errorf("confirmed: %v, want %v", got, confirmed)
		}
	}

	tracker := restart()
	tracker.Add(volume, Revocation{Who: writer.Who, Before: &writer, After: &reader})
	must(t, tracker.Save(volume))
	expect(restart(), []api.Grant{other, writer}, []api.Grant{other, reader}, []api.Grant{other, writer})

	// A deny that arrives while the first change is being finished must not be finished with it.
	first := tracker.Pending(volume)
	tracker.Add(volume, Revocation{Who: writer.Who, Before: &reader})
	must(t, tracker.Finish(volume, first))
	expect(restart(), []api.Grant{other, reader}, []api.Grant{other}, []api.Grant{other, writer})

	disk.err = errors.New("the disk is full")
	if err := tracker.Finish(volume, tracker.Pending(volume)); err == nil || len(tracker.Pending(volume)) != 1 {
		t.Fatalf("a failed write gave %v, and left %v", err, tracker.Pending(volume))
	}
	disk.err = nil
	must(t, tracker.Finish(volume, tracker.Pending(volume)))
	expect(restart(), []api.Grant{writer}, []api.Grant{writer}, []api.Grant{writer})
}

func TestARevocationNeverAddsANodesGrantWithoutItsSecret(t *testing.T) {
	grant := api.Grant{Who: "node:one", ReadOnly: true}
	if enforced := (List{{Who: grant.Who, After: &grant}}).Enforced(nil); len(enforced) > 0 {
		t.Errorf("a record that lacks the grant is enforced as %v", enforced)
	}
}

package catalog

import (
	"errors"
	"slices"
	"testing"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/inventory"
	"stowage.dev/stowage/store/pool"
)

// fixture is a catalog of one pool that is never opened. It is its own inventory and listener.
type fixture struct {
	*Catalog
	pool     *pools.Pool
	writeErr error
	heard    []string
}

func (f *fixture) Save(inventory.Records) error                { return f.writeErr }
func (f *fixture) Delete(inventory.Records) error              { return f.writeErr }
func (f *fixture) Replace(string, inventory.Records) error     { return f.writeErr }
func (f *fixture) SnapshotChanged(*Snapshot, *record.Snapshot) {}
func (f *fixture) VolumeChanged(_ *Volume, r *record.Volume) {
	if r == nil {
		f.heard = append(f.heard, "removed")
	} else {
		f.heard = append(f.heard, r.Name)
	}
}

func newFixture(t *testing.T) *fixture {
	set := pools.NewSet(pools.Config{}, []inventory.Pool{{Name: "fast"}})
	f := &fixture{pool: set.Named("fast")}
	f.Catalog = New(Config{Inventory: f, Pools: set, Now: time.Now})
	if err := f.Load(inventory.Records{}, f); err != nil {
		t.Fatal(err)
	}
	return f
}

func (f *fixture) add(name string, checks ...Check) (*Volume, error) {
	v := NewVolume(store.NewID(), f.pool)
	manifest := pool.Manifest{ID: v.ID, Name: name, Type: pool.Block}
	return v, f.Commit(v, record.Volume{Manifest: manifest, State: api.StateReady}, checks...)
}

func TestACommitThatIsRefusedOrNotWrittenChangesNothing(t *testing.T) {
	f, refusal := newFixture(t), errors.New("no")
	first, _ := f.add("db")
	_, taken := f.add("db")
	_, refused := f.add("other", func() error { return refusal })
	f.writeErr = inventory.ErrFull
	_, unwritten := f.add("other")
	if !errors.Is(taken, ErrNameTaken) || !errors.Is(refused, refusal) || !errors.Is(unwritten, inventory.ErrFull) ||
		f.Remove(first) == nil {
		t.Fatalf("got %v, %v and %v", taken, refused, unwritten)
	}
	if !slices.Equal(f.Live(), []*Volume{first}) || !slices.Equal(f.heard, []string{"db"}) {
		t.Fatalf("the catalog has %v, and its listener heard %v", Names(f.Live()), f.heard)
	}
}

func TestANameMeansTheLiveVolumeAndThenTheLatestInTheTrash(t *testing.T) {
	f := newFixture(t)
	var all []*Volume
	for n := range 3 {
		v, err := f.add("db")
		if r := v.Edit(); err == nil && n < 2 {
			r.DeletedAt = new(time.Unix(int64(n), 0))
			err = f.Commit(v, r)
		}
		if all = append(all, v); err != nil {
			t.Fatal(err)
		}
	}
	if !slices.Equal(f.TrashOn(f.pool), all[:2]) || f.CountLiveOn(f.pool) != 1 {
		t.Fatal("the trash is not in order")
	}
	for _, v := range slices.Backward(all) {
		if id, err := f.For(t.Context()).ResolveID("DB"); err != nil || id != v.ID || f.Remove(v) != nil || v.Listed() {
			t.Fatalf("got %s and %v, want %s", id, err, v.ID)
		}
	}
	if _, err := f.For(t.Context()).ResolveID("db"); api.CodeOf(err) != api.CodeNotFound {
		t.Fatal(err)
	}
}

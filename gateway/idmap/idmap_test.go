package idmap

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/store/tree"
	"stowage.dev/stowage/test/need"
)

// fakeDirectory knows one user, by any name.
type fakeDirectory struct {
	uid uint32

	mu      sync.Mutex
	groups  []uint32
	hung    bool
	lookups int
}

func (d *fakeDirectory) set(hung bool, groups ...uint32) (lookups int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.hung, d.groups = hung, groups
	return d.lookups
}

func (d *fakeDirectory) Groups(ctx context.Context, uid uint32) ([]uint32, error) {
	d.mu.Lock()
	d.lookups++
	groups, hung := d.groups, d.hung
	d.mu.Unlock()
	switch {
	case hung:
		<-ctx.Done()
		return nil, ctx.Err()
	case uid != d.uid:
		return nil, ErrUnknown
	}
	return groups, nil
}

func (d *fakeDirectory) UserID(context.Context, string) (uint32, error) { return d.uid, nil }
func (*fakeDirectory) GroupID(context.Context, string) (uint32, error)  { return 0, ErrUnknown }

type ownUser access.User

func (u ownUser) ByUID(uid uint32) (access.User, bool)   { return access.User(u), uid == u.UID }
func (u ownUser) Lookup(name string) (access.User, bool) { return access.User(u), name == u.Name }

func resolverOf(t *testing.T, directories ...Directory) *Resolver {
	return NewResolver(t.Context(), Config{
		Directories: directories, ManageGroups: true, Log: slog.New(slog.DiscardHandler),
	})
}

func wantGroups(t *testing.T, r *Resolver, uid uint32, want ...uint32) {
	t.Helper()
	if caller, ready := r.Caller(tree.Caller{UID: uid, Groups: []uint32{9, 5}}); !ready ||
		!slices.Equal(caller.Groups, want) {
		t.Fatalf("user %d has the groups %v (ready: %t), want %v", uid, caller.Groups, ready, want)
	}
	synctest.Wait()
}

func TestTheFirstDirectoryThatKnowsAUserAddsItsGroups(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, second := &fakeDirectory{uid: 1, groups: []uint32{7, 5}}, &fakeDirectory{uid: 2, groups: []uint32{8}}
		late, ofRoot := &fakeDirectory{uid: 1, groups: []uint32{6}}, &fakeDirectory{groups: []uint32{6}}
		r := resolverOf(t, first, second, late, ofRoot)
		for range 2 {
			wantGroups(t, r, 1, 5, 7, 9)
			wantGroups(t, r, 2, 8, 9, 5)
			wantGroups(t, r, 3, 9, 5)
			wantGroups(t, r, 0, 9, 5)
		}
		if lookups := first.set(false, 4); lookups != 3 {
			t.Errorf("three users took %d lookups", lookups)
		}
		time.Sleep(refreshAge)
		wantGroups(t, r, 1, 5, 7, 9) // The call that starts the refresh does not wait for it.
		wantGroups(t, r, 1, 4, 9, 5)
		r.config.Users = ownUser{Name: "alice", UID: 1, GID: 3, Groups: []uint32{2}}
		wantGroups(t, r, 1, 9, 5, 2, 3)
		r.config.Users = ownUser{Name: "alice", UID: 6}
		if uid, err := r.UserID(t.Context(), "Alice"); uid != 6 || err != nil {
			t.Errorf("Stowage's own user is %d, %v", uid, err)
		}

		if uid, err := r.UserID(t.Context(), "name"); uid != 1 || err != nil {
			t.Errorf("got user %d, %v", uid, err)
		}
		if _, err := r.GroupID(t.Context(), "name"); !errors.Is(err, ErrUnknown) {
			t.Errorf("an unknown group gave %v", err)
		}
		r.config.ManageGroups = false
		wantGroups(t, r, 1, 9, 5)
	})
}

func TestAHungDirectoryDelaysCallsOnlyForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		directory := &fakeDirectory{uid: 1, groups: []uint32{7}}
		r := resolverOf(t, directory)
		wantGroups(t, r, 1, 7, 9, 5)
		directory.set(true)
		time.Sleep(refreshAge)
		wantGroups(t, r, 1, 7, 9, 5)
		if _, ready := r.Caller(tree.Caller{UID: 2}); ready {
			t.Error("a user was ready without an answer")
		}
		time.Sleep(lookupTimeout)
		wantGroups(t, r, 1, 7, 9, 5)
		wantGroups(t, r, 2, 9, 5)

		time.Sleep(maxAge)
		r.Caller(tree.Caller{UID: 1})
		time.Sleep(lookupTimeout)
		wantGroups(t, r, 1, 9, 5)
	})
}

func TestTheHostsOwnAccounts(t *testing.T) {
	need.Program(t, "getent")
	if groups, err := (Host{}).Groups(t.Context(), 0); err != nil || !slices.Contains(groups, 0) {
		t.Errorf("root has the groups %v: %v", groups, err)
	}
	if gid, err := (Host{}).GroupID(t.Context(), "root"); gid != 0 || err != nil {
		t.Errorf("the group root is %d: %v", gid, err)
	}
	for _, name := range []string{"no such user", "", "--help", "+0", " 0", "root\x00", "root\n"} {
		if uid, err := (Host{}).UserID(t.Context(), name); !errors.Is(err, ErrUnknown) {
			t.Errorf("%q is user %d: %v", name, uid, err)
		}
	}
}

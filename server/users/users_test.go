package users

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/store/inventory"
	"stowage.dev/stowage/test/require"
)

type fixture struct {
	*Registry
	db      *inventory.DB
	events  strings.Builder
	volumes map[string][]string
}

func (f *fixture) Record(_ context.Context, event api.Event) {
	fmt.Fprintln(&f.events, event.Kind, event.Message)
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	db, err := inventory.Open(filepath.Join(t.TempDir(), inventory.FileName))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	f := &fixture{db: db}
	f.restart(t)
	return f
}

func (f *fixture) restart(t *testing.T) {
	f.Registry = NewRegistry(Config{
		Store: f.db, Report: report.New(f, time.Now), Volumes: func() map[string][]string { return f.volumes },
	})
	rows, err := f.db.Users()
	require.NoError(t, err)
	require.NoError(t, f.Load(rows))
}

func TestAUserSurvivesARestartAndItsPasswordIsNotKept(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	f.volumes = map[string][]string{"alice": {"home"}, "@2000": {"lab", "home"}, "@3000": {"other"}}
	request := api.CreateUser{Name: "Alice", UID: 1001, Groups: []uint32{2001, 2000, 2001}}
	created, err := f.Create(ctx, request)
	require.NoError(t, err)
	f.restart(t)

	again, err := f.Create(ctx, request)
	require.NoError(t, err)
	require.Equal(t, api.User{
		Name: "alice", UID: 1001, GID: 1001, Groups: []uint32{2000, 2001}, Volumes: []string{"home", "lab"},
	}, again)
	stored, _ := f.ByUID(1001)
	require.Equal(t, access.NTHash(created.Password), stored.NTHash)
	rows, err := f.db.Users()
	require.NoError(t, err)
	seen := rows[0].Record + f.events.String()
	require.True(t, !strings.Contains(seen, created.Password), "the password is in %s", seen)
	require.True(t, strings.Contains(seen, "user.name_reused"), "no event tells that a volume knew the name: %s", seen)
}

func TestWhatNoUserMayHave(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	for name, uid := range map[string]uint32{"alice": 1001, "bob": 1002} {
		_, err := f.Create(ctx, api.CreateUser{Name: name, UID: uid})
		require.NoError(t, err)
	}
	for _, bad := range []struct {
		field string
		api.UpdateUser
	}{
		{"uid", api.UpdateUser{UID: new(uint32(0))}},
		{"uid", api.UpdateUser{UID: new(uint32(1001))}},
		{"uid", api.UpdateUser{UID: new(uint32(65534))}},
		{"uid", api.UpdateUser{UID: new(uint32(api.MaxID + 1))}},
		{"gid", api.UpdateUser{GID: new(uint32(0))}},
		{"groups", api.UpdateUser{Groups: &[]uint32{5, 0}}},
		{"password", api.UpdateUser{Password: "short"}},
	} {
		request := api.CreateUser{Name: "carol", UID: 1003, GID: bad.GID, Password: bad.Password}
		if bad.UID != nil {
			request.UID = *bad.UID
		} else if bad.Groups != nil {
			request.Groups = *bad.Groups
		}
		_, createErr := f.Create(ctx, request)
		_, updateErr := f.Update(ctx, "bob", bad.UpdateUser)
		for _, err := range []error{createErr, updateErr} {
			refusal, _ := errors.AsType[*api.Error](err)
			require.True(t, refusal != nil && refusal.Field == bad.field, "%+v gave %v", request, err)
		}
	}
	_, err := f.Create(ctx, api.CreateUser{Name: "bob", UID: 1002, Password: "another password"})
	require.Equal(t, api.CodeAlreadyExists, api.CodeOf(err))
	require.Equal(t, 2, len(f.All()))
	require.Error(t, f.Load([]inventory.User{{Name: "eve", Record: `{"name":"eve","uid":0,"gid":1}`}}), "UID 0")
}

func TestAChangeWaitsForTheGateway(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	var followed []access.User
	var failure error
	f.SetFollower(func(context.Context) error {
		followed = f.All()
		return failure
	})
	_, err := f.Create(ctx, api.CreateUser{Name: "alice", UID: 1001})
	require.NoError(t, err)
	changed, err := f.Update(ctx, "ALICE", api.UpdateUser{GeneratePassword: true})
	require.NoError(t, err)
	require.Equal(t, access.NTHash(changed.Password), followed[0].NTHash)

	failure = errors.New("a process is stuck")
	require.Equal(t, api.CodeUnavailable, api.CodeOf(f.Delete(ctx, "alice")))
	f.restart(t)
	require.Equal(t, 0, len(followed)+len(f.All()))
}

package volumes

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/test/await"
)

func on(pool string, request api.CreateVolume) api.CreateVolume {
	request.Pool = pool
	return request
}

func (a *appliance) awaitPool(name string, state api.PoolState) {
	a.t.Helper()
	await.Until(a.t, "the pool is "+string(state), func() bool { return got(a.Pool(a.ctx, name))(a.t).State == state })
}

func TestPoolsAreAddedChangedAndRemoved(t *testing.T) {
	t.Parallel()
	a := newAppliance(t)
	fast := a.addPool("fast")
	equal(t, got(a.AddPool(a.ctx, api.AddPool{Name: "Fast", Path: a.folder("fast") + "/"}))(t).ID, fast.ID)
	refused(t, errOf(a.AddPool(a.ctx, api.AddPool{Name: "fast", Path: a.folder("else")})), api.CodeAlreadyExists)
	refused(t, errOf(a.AddPool(a.ctx, api.AddPool{Name: "twin", Path: a.folder("fast")})), api.CodeAlreadyExists, `"fast"`)
	refused(t, errOf(a.AddPool(a.ctx, api.AddPool{Name: "x", Path: a.folder("else"), Overcommit: -1})), api.CodeInvalid)
	equal(t, refused(t, errOf(a.AddPool(a.ctx, api.AddPool{Name: "x", Path: "."})), api.CodeInvalid, "absolute"), "path")
	equal(t, len(got(os.ReadDir(a.folder("else")))(t)), 0)
	second := newAppliance(t)
	refused(t, errOf(second.AddPool(a.ctx, api.AddPool{Name: "fast", Path: fast.Path})), api.CodeInUse, "stop that one")

	got(a.UpdatePool(a.ctx, fast.ID, api.UpdatePool{Default: true, Overcommit: new(2.5)}))(t)
	a.restart()
	equal(t, a.create(request("db", api.TypeBlock)).Pool, "fast")
	equal(t, got(a.Pool(a.ctx, "fast"))(t).Overcommit, 2.5)
	refused(t, a.RemovePool(a.ctx, "fast"), api.CodeInUse, `"db"`)
	must(t, a.DeleteVolume(a.ctx, "db"))
	refused(t, a.RemovePool(a.ctx, "fast"), api.CodePrecondition, "set-default")
	must(t, a.RemovePool(a.ctx, "default"))
	must(t, a.RemovePool(a.ctx, "fast"))
	refused(t, errOf(a.CreateVolume(a.ctx, request("db", api.TypeBlock))), api.CodePrecondition, "pool add")

	got(second.AddPool(a.ctx, api.AddPool{Name: "taken", Path: fast.Path}))(t)
	equal(t, got(second.Recover(a.ctx))(t).Volumes, []string{"db"})
}

func TestAPoolThatVanishesIsOfflineUntilItReturns(t *testing.T) {
	t.Parallel()
	a := newAppliance(t, lively)
	path, away := a.addPool("fast").Path, filepath.Join(a.dir, "away")
	asked := on("fast", request("db", api.TypeBlock))
	asked.Grants = append(asked.Grants, api.Grant{Who: "192.0.2.12"})
	a.create(asked)
	a.put("db", "precious")
	attachment := a.attach("db")
	must(t, os.Rename(path, away))
	must(t, os.Mkdir(path, 0o755))

	a.awaitEvent("pool.offline", "not mounted")
	await.Until(t, "its client is cut off", func() bool { return len(got(a.Connections(a.ctx, api.ConnectionFilter{}))(t).Items) == 0 })
	if _, err := attachment.Disk.WriteAt([]byte("x"), 0); err == nil {
		t.Fatal("a write was taken")
	}
	a.restart()
	equal(t, []any{a.await("db").State, a.needsAttention(`pool "fast" is offline`)}, []any{api.StateOffline, true})
	equal(t, errors.Is(errOf(a.attachAs("db", client, clientIQN)), access.ErrUnavailable), true)
	for _, err := range []error{
		errOf(a.CreateVolume(a.ctx, on("fast", request("new", api.TypeFile)))), a.DeleteVolume(a.ctx, "db"),
		errOf(a.CreateSnapshot(a.ctx, api.CreateSnapshot{Volume: "db", Name: "s"})), errOf(a.Deny(a.ctx, "db", "192.0.2.12")),
	} {
		refused(t, err, api.CodeUnavailable, `pool "fast" is offline`)
	}
	a.create(request("elsewhere", api.TypeBlock))
	must(t, os.Remove(path)) // It would fail if anything had been written there.

	must(t, os.Rename(away, path))
	a.awaitEvent("pool.online", "")
	equal(t, []any{a.text("db"), a.admits("db", client, ""), a.admits("db", "192.0.2.12", "")}, []any{"precious", true, false})
	a.quiesce()
	a.requireTidy()

	must(t, os.Rename(path, away))
	a.awaitEvent("pool.offline", "")
	await.Until(t, "it is found where it has moved", func() bool { return errOf(a.AddPool(a.ctx, api.AddPool{Name: "fast", Path: away})) == nil })
	a.awaitPool("fast", api.PoolOnline)

	await.Until(t, "it is gone, with what the appliance wrote meanwhile", func() bool { return os.RemoveAll(away) == nil })
	await.Until(t, "it is removed with its records", func() bool { return a.RemovePool(a.ctx, "fast") == nil })
	equal(t, a.table.ByName("db") == nil, true)
	a.restart()
	equal(t, a.names(api.VolumeFilter{}), []string{"elsewhere"})
}

func TestAHungPoolStallsNothingElse(t *testing.T) {
	t.Parallel()
	a := newAppliance(t)
	slow := a.addPool("slow")
	a.create(on("slow", request("db", api.TypeBlock)))
	a.create(request("well", api.TypeBlock))
	a.snapshot("db", "s")
	attachment, s := a.attach("db"), a.lookUp("db").site

	reached, release := a.stall(slow.Path, "")
	stuck := make(chan error)
	go func() { stuck <- errOf(a.UpdateVolume(a.ctx, "db", api.UpdateVolume{SizeBytes: new(4 * mib)})) }()
	<-reached
	go a.timed(s, time.Nanosecond, func() { _ = s.pool.Check() })
	refused(t, <-stuck, api.CodeUnavailable, "does not answer")
	a.awaitEvent("pool.offline", "does not answer")

	// Each of these would wait a minute for the pool, and then fail otherwise.
	refused(t, errOf(a.Deny(a.ctx, "db", client)), api.CodeUnavailable, "does not answer")
	refused(t, errOf(a.CreateVolume(a.ctx, on("slow", request("new", api.TypeFile)))), api.CodeUnavailable, "does not answer")
	refused(t, errOf(a.CreateVolume(a.ctx, api.CreateVolume{Name: "new", From: "db@s", Pool: "default"})), api.CodeUnavailable, "does not answer")
	equal(t, a.admits("db", client, clientIQN), false)
	equal(t, a.names(api.VolumeFilter{}), []string{"db", "well"})
	equal(t, len(got(a.Recover(a.ctx))(t).Problems), 1)
	a.snapshot("well", "s")
	a.create(request("new", api.TypeFile))

	release()
	a.awaitEvent("pool.online", "answers again")
	attachment.Enter().Leave() // It has not been cut off.
	attachment.Detach()
	a.quiesce()
	equal(t, a.await("db").SizeBytes, 4*mib)
	a.requireTidy()
}

func TestAPoolThatHangsAtTheStartDoesNotHoldItUp(t *testing.T) {
	t.Parallel()
	a := newAppliance(t)
	slow := a.addPool("slow")
	a.create(on("slow", request("db", api.TypeBlock)))
	a.stop()
	must(t, os.Remove(filepath.Join(slow.Path, "stowage-abilities.json"))) // So that opening it takes a step.
	a.timing.startup = 10 * time.Millisecond
	reached, release := a.stall(slow.Path, "")
	a.boot()
	<-reached
	equal(t, a.await("db").State, api.StateOffline)
	equal(t, errors.Is(errOf(a.attachAs("db", client, clientIQN)), access.ErrUnavailable), true)
	a.awaitPool("default", api.PoolOnline)
	a.create(request("well", api.TypeBlock))
	release()
	await.Until(t, "it is served", func() bool { return a.admits("db", client, clientIQN) })
}

func TestTheTrashExpires(t *testing.T) {
	t.Parallel()
	a := newAppliance(t, lively)
	var deleted []api.Volume
	for range 2 {
		deleted = append(deleted, a.create(request("db", api.TypeFile)))
		must(t, a.DeleteVolume(a.ctx, "db"))
		a.ahead.Add(int64(trashKeep / 3))
	}
	refused(t, a.PurgeVolume(a.ctx, "db"), api.CodePrecondition, deleted[0].ID)
	a.ahead.Add(int64(trashKeep / 2))
	await.Until(t, "one is left", func() bool { return len(a.names(api.VolumeFilter{Deleted: true})) == 1 })
	equal(t, a.eventsOf("trash.expired")[0].VolumeID, deleted[0].ID)
	equal(t, got(a.UndeleteVolume(a.ctx, "db", api.Undelete{}))(t).ID, deleted[1].ID)
}

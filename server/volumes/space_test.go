package volumes

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store/inventory"
	"stowage.dev/stowage/store/pool"
	"stowage.dev/stowage/test/await"
	"stowage.dev/stowage/test/need"
)

// mountSmall puts a filesystem of its own on a folder of the appliance.
func mountSmall(folder string, sizeBytes int64) func(*appliance) {
	return func(a *appliance) {
		path := a.folder(folder)
		need.That(a.t, unix.Mount("tmpfs", path, "tmpfs", 0, fmt.Sprint("size=", sizeBytes)) == nil, "root, to mount a tmpfs")
		a.t.Cleanup(func() { must(a.t, unix.Unmount(path, unix.MNT_DETACH)) })
	}
}

// fill takes all the room that is left beside a folder, until empty is called.
func (a *appliance) fill(folder string) (empty func()) {
	file := got(os.CreateTemp(a.folder(folder), "filler"))(a.t)
	defer file.Close()
	for _, chunk := range [][]byte{make([]byte, mib), make([]byte, 4096)} {
		for errOf(file.Write(chunk)) == nil {
		}
	}
	return func() { must(a.t, os.Remove(file.Name())) }
}

func (a *appliance) createUsing(name string, sizeBytes, usedBytes int64) {
	a.create(api.CreateVolume{Name: name, Type: api.TypeBlock, SizeBytes: sizeBytes, Grants: []api.Grant{{Who: client}}})
	if usedBytes > 0 {
		a.put(name, strings.Repeat("x", int(usedBytes)))
	}
}

// spaceInMiB rounds away the manifests.
func (a *appliance) spaceInMiB() string {
	s := got(a.Pool(a.ctx, "default"))(a.t).Space
	round := func(bytes int64) int64 { return (bytes + mib/2) / mib }
	return fmt.Sprintf("promised %d, snapshots %d, trash %d, available %d", round(s.PromisedBytes), round(s.SnapshotBytes), round(s.TrashBytes), round(s.AvailableBytes))
}

func TestAPoolPromisesItsRoomTimesItsOvercommit(t *testing.T) {
	t.Parallel()
	a := newAppliance(t, mountSmall("default", 100*mib))
	// 5 MiB stay free, and 4 are the pool's own reserve for manifests.
	equal(t, a.spaceInMiB(), "promised 0, snapshots 0, trash 0, available 91")
	a.createUsing("db", 60*mib, 20*mib)
	equal(t, a.spaceInMiB(), "promised 60, snapshots 0, trash 0, available 31")
	a.snapshot("db", "s")
	equal(t, a.spaceInMiB(), "promised 60, snapshots 20, trash 0, available 11")
	large := api.CreateVolume{Name: "large", Type: api.TypeFile, SizeBytes: 80 * mib}
	refused(t, errOf(a.CreateVolume(a.ctx, large)), api.CodeNoSpace, `volume "large": pool "default" has room for 11 MiB, and 80 MiB were asked for`)
	got(a.UpdatePool(a.ctx, "default", api.UpdatePool{Overcommit: new(2.0)}))(t)
	a.create(large)
	a.restart()
	equal(t, a.spaceInMiB(), "promised 140, snapshots 20, trash 0, available 2")
	a.snapshot("db", "t")
	a.snapshot("db", "u")
	refused(t, errOf(a.CreateSnapshot(a.ctx, api.CreateSnapshot{Volume: "db", Name: "v"})), api.CodeNoSpace, "no reflinks")
	a.requireTidy()
}

func TestCallsAtOnceDoNotPromiseTheSameRoomTwice(t *testing.T) {
	t.Parallel()
	a := newAppliance(t, mountSmall("default", 100*mib))
	var calls sync.WaitGroup
	for n := range 20 {
		calls.Go(func() {
			_, _ = a.CreateVolume(a.ctx, api.CreateVolume{Name: fmt.Sprint("v", n), Type: api.TypeBlock, SizeBytes: 20 * mib})
		})
	}
	calls.Wait()
	equal(t, len(a.names(api.VolumeFilter{})), 4)
}

func TestTheTrashGivesWayOldestFirst(t *testing.T) {
	t.Parallel()
	a := newAppliance(t, mountSmall("default", 100*mib))
	a.createUsing("empty", mib, 0)
	must(t, a.DeleteVolume(a.ctx, "empty"))
	for _, name := range []string{"oldest", "middle", "latest"} {
		a.createUsing(name, 20*mib, 20*mib)
		must(t, a.DeleteVolume(a.ctx, name))
	}
	trash := func() string { return strings.Join(a.names(api.VolumeFilter{Deleted: true, Sort: "created"}), " ") }
	equal(t, a.spaceInMiB(), "promised 0, snapshots 0, trash 60, available 91")
	refused(t, errOf(a.CreateVolume(a.ctx, api.CreateVolume{Name: "huge", Type: api.TypeBlock, SizeBytes: 95 * mib})), api.CodeNoSpace)
	a.createUsing("small", 30*mib, 0)
	equal(t, trash(), "empty oldest middle latest")
	a.createUsing("more", 10*mib, 0)
	equal(t, trash(), "empty middle latest")
	a.awaitEvent("trash.evicted", `"oldest"`)

	a.fill("default")
	nudge(a.lookUp("small").site.checkNow)
	a.awaitEvent("trash.evicted", `"middle"`)
	a.quiesce()
	equal(t, trash(), "empty latest")
}

func TestAFullPoolRefusesClearlyAndRecovers(t *testing.T) {
	t.Parallel()
	a := newAppliance(t, lively, mountSmall("default", 100*mib))
	a.createUsing("db", 80*mib, 78*mib)
	a.awaitEvent("pool.filling", "over 80%")
	empty := a.fill("default")
	a.awaitEvent("pool.filling", "over 90%")
	equal(t, []any{len(a.eventsOf("pool.filling")), a.needsAttention("over 90% full")}, []any{2, true})
	refused(t, errOf(a.CreateVolume(a.ctx, request("new", api.TypeFile))), api.CodeNoSpace)
	refused(t, errOf(a.CreateSnapshot(a.ctx, api.CreateSnapshot{Volume: "db", Name: "s"})), api.CodeNoSpace)
	a.restart()
	got(a.Deny(a.ctx, "db", client))(t)
	must(t, a.DeleteVolume(a.ctx, "db"))
	a.awaitEvent("trash.evicted", `"db"`)
	empty()
	a.quiesce()
	a.create(request("new", api.TypeFile))
	await.Until(t, "all is well", func() bool { return !a.needsAttention("% full") })
	a.requireTidy()
}

func TestAFullDataFolderFailsChangesAndNothingElse(t *testing.T) {
	t.Parallel()
	a := newAppliance(t, mountSmall("data", 12*mib))
	a.create(request("db", api.TypeBlock))
	a.create(request("old", api.TypeBlock))
	empty := a.fill("data")
	must(t, a.DeleteVolume(a.ctx, "old")) // The inventory has a reserve.

	// Truncating the log to its own length takes the reserve away, as enough changes would.
	log := filepath.Join(a.dir, "data", inventory.FileName+"-wal")
	must(t, os.Truncate(log, got(os.Stat(log))(t).Size()))
	emptyMore := a.fill("data")
	var err error
	var acknowledged []string
	for n := 0; err == nil && n < 1000; n++ {
		name := fmt.Sprint("v", n)
		if _, err = a.CreateVolume(a.ctx, api.CreateVolume{Name: name, Type: api.TypeBlock, SizeBytes: mib}); err == nil {
			acknowledged = append(acknowledged, name)
		}
	}
	refused(t, err, api.CodeNoSpace, "the inventory", "free some space")
	a.awaitEvent("inventory.failed", "no room")
	a.put("db", "clients carry on")

	empty()
	emptyMore()
	a.create(request("after", api.TypeFile))
	a.restart()
	for _, name := range acknowledged {
		equal(t, a.await(name).State, api.StateReady)
	}
	a.quiesce()
	a.requireTidy()
}

func TestAPoolThatTurnsReadOnlyIsOfflineUntilItIsMended(t *testing.T) {
	t.Parallel()
	a := newAppliance(t, lively)
	path := a.addPool("fast").Path
	a.create(on("fast", request("db", api.TypeBlock)))
	// The kernel remounts nothing read-only that has a file open for writing, so this covers the pool instead.
	need.Root(t)
	under := a.folder("cover")
	need.That(t, unix.Mount(path, under, "", unix.MS_BIND, "") == nil, "the right to mount")
	t.Cleanup(func() { must(t, unix.Unmount(under, unix.MNT_DETACH)) })
	must(t, unix.Mount("", under, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	must(t, unix.Mount(under, path, "", unix.MS_BIND, ""))
	t.Cleanup(func() { _ = unix.Unmount(path, unix.MNT_DETACH) })
	a.awaitEvent("pool.offline", "read-only")
	refused(t, errOf(a.Allow(a.ctx, "db", api.Grant{Who: "192.0.2.12"})), api.CodeUnavailable, "read-only")
	a.create(request("elsewhere", api.TypeBlock))
	must(t, unix.Unmount(path, unix.MNT_DETACH))
	a.awaitEvent("pool.online", "")
	a.put("db", "written again")
}

func TestTheTrashWaitsForRoomThatIsSlowToShow(t *testing.T) {
	t.Parallel()
	a := newAppliance(t, mountSmall("default", 100*mib))
	for _, name := range []string{"oldest", "latest"} {
		a.createUsing(name, 20*mib, 20*mib)
		must(t, a.DeleteVolume(a.ctx, name))
	}
	v := a.inTrash("oldest")[0]
	// An open file keeps its blocks, as Lustre does for some seconds.
	image := got(os.Open(got(a.online(v.site))(t).DataPath(v.current().Manifest)))(t)
	defer image.Close()
	a.fill("default")
	nudge(v.site.checkNow)
	a.awaitEvent("trash.evicted", `"oldest"`)
	v.site.givingWay <- struct{}{}
	v.site.givingWay.release()

	a.giveWay(a.ctx, v.site, v.site.shortForWritersLocked)
	equal(t, a.names(api.VolumeFilter{Deleted: true}), []string{"latest"})
	a.mu.RLock()
	defer a.mu.RUnlock()
	equal(t, v.site.awaitedLocked(a.now().Add(freeingTime)), 0)
}

func TestOnlyANewPromiseEvictsTheTrash(t *testing.T) {
	t.Parallel()
	a := newAppliance(t, mountSmall("default", 100*mib))
	got(a.UpdatePool(a.ctx, "default", api.UpdatePool{Overcommit: new(3.0)}))(t)
	a.createUsing("old", 10*mib, 10*mib)
	must(t, a.DeleteVolume(a.ctx, "old"))
	large := api.CreateVolume{Name: "large", Type: api.TypeFile, SizeBytes: 200 * mib}
	a.create(large)
	got(a.UpdatePool(a.ctx, "default", api.UpdatePool{Overcommit: new(1.0)}))(t)

	a.create(large)
	a.create(api.CreateVolume{Name: "adopted", AdoptPath: a.folder("photos")})
	got(a.UpdateVolume(a.ctx, "large", api.UpdateVolume{SizeBytes: new(150 * mib)}))(t)
	equal(t, a.names(api.VolumeFilter{Deleted: true}), []string{"old"})
}

func TestADeleteCanBeTakenBackOnALargeFilesystemThatOthersHaveFilled(t *testing.T) {
	t.Parallel()
	const tib = 1 << 40
	shared := &site{space: pool.Space{TotalBytes: 1000 * tib, FreeBytes: 30 * tib}, sums: sums{promisedBytes: tib}}
	equal(t, shared.shortForWritersLocked() > 0, false)
	shared.sums.promisedBytes = 100 * tib
	equal(t, shared.shortForWritersLocked(), 20*tib)

	a := newAppliance(t, mountSmall("default", 100*mib))
	a.createUsing("db", mib, 0)
	must(t, a.DeleteVolume(a.ctx, "db"))
	a.fill("default")
	equal(t, got(a.UndeleteVolume(a.ctx, "db", api.Undelete{}))(t).State, api.StateReady)
}

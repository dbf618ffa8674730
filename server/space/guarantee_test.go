package space_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/api"
	. "stowage.dev/stowage/server/storage/storagetest"
	"stowage.dev/stowage/store/tree"
	"stowage.dev/stowage/test/await"
	"stowage.dev/stowage/test/loop"
)

// The tests in this file run on real filesystems, at an overcommit of 1.

const chunkBytes = 256 << 10

var chunk = bytes.Repeat([]byte{'x'}, chunkBytes)

func onExt4(sizeBytes int64) func(*Appliance) {
	return func(a *Appliance) { loop.MountExt4(a.T, a.Path("default"), sizeBytes) }
}

func onXFS(sizeBytes int64) func(*Appliance) {
	return func(a *Appliance) { loop.MountXFS(a.T, a.Path("default"), sizeBytes) }
}

func sized(name string, kind api.VolumeType, sizeBytes int64) api.CreateVolume {
	request := Request(name, kind)
	request.SizeBytes = sizeBytes
	return request
}

func cloneOf(from, name string) api.CreateVolume {
	return api.CreateVolume{Name: name, From: from, Grants: []api.Grant{{Who: Client}}}
}

// write writes the first bytes of a disk, or of a file volume's one file, as a client would. It must succeed.
func write(a *Appliance, name string, sizeBytes int64) {
	a.T.Helper()
	attachment := a.Attach(name)
	defer attachment.Detach()
	data := attachment.Data
	var writeAt func(offset int64) error
	var flush func() error
	if data.Disk != nil {
		writeAt = func(offset int64) error { return ErrOf(data.Disk.WriteAt(chunk, offset)) }
		flush = data.Disk.Flush
	} else {
		file, _, err := data.Tree.Create(tree.Caller{}, data.Tree.Root(), "file", tree.Creation{Open: tree.Write})
		Must(a.T, err)
		defer file.Close()
		writeAt = func(offset int64) error {
			_, _, err := file.Write(tree.Caller{}, chunk, offset, tree.Unstable)
			return err
		}
		flush = func() error { return ErrOf(data.Tree.Commit(file.Handle())) }
	}
	for offset := int64(0); offset+chunkBytes <= sizeBytes; offset += chunkBytes {
		if err := writeAt(offset); err != nil {
			a.T.Fatalf("volume %s failed at %s: %v; %s", name, api.FormatSize(offset), err, spaceInMiB(a))
		}
	}
	Must(a.T, flush())
}

// fillAll overwrites every volume from end to end. A file volume's directory takes a little of its size.
func fillAll(a *Appliance) {
	a.T.Helper()
	for _, v := range Got(a.Volumes.List(a.Ctx, api.VolumeFilter{}))(a.T).Items {
		if v.Type == api.TypeFile {
			v.SizeBytes -= 2 * chunkBytes
		}
		write(a, v.Name, v.SizeBytes)
	}
}

// allocateForeign takes space from the pool's filesystem, as another program would.
func allocateForeign(a *Appliance, sizeBytes int64) {
	file := Got(os.Create(filepath.Join(a.Path("default"), "foreign")))(a.T)
	defer file.Close()
	Must(a.T, unix.Fallocate(int(file.Fd()), 0, 0, sizeBytes))
}

// leaveAvailable has another program take all of the pool that can be provisioned, except sizeBytes. This keeps the
// tests' data small, though no XFS is smaller than 300 MiB.
func leaveAvailable(a *Appliance, sizeBytes int64) (foreignBytes int64) {
	foreignBytes = Got(a.Pools.Get(a.Ctx, "default"))(a.T).Space.AvailableBytes - sizeBytes
	allocateForeign(a, foreignBytes)
	return foreignBytes
}

func TestSnapshotCopiesLeaveADiskItsSize(t *testing.T) {
	t.Parallel()
	a := New(t, onExt4(48*MiB))
	leaveAvailable(a, 23*MiB)
	a.Create(sized("db", api.TypeBlock, 20*MiB))
	write(a, "db", 4*MiB)
	for n := range 5 {
		Refused(t, trySnapshot(a, "db", fmt.Sprint("s", n)), api.CodeNoSpace,
			"needs 4 MiB for a copy", "20 MiB are provisioned", "grow the pool")
	}
	fillAll(a)
}

func TestReflinkedSnapshotsLeaveADiskItsSize(t *testing.T) {
	t.Parallel()
	a := New(t, onXFS(300*MiB))
	leaveAvailable(a, 34*MiB)
	a.Create(sized("db", api.TypeBlock, 24*MiB))
	for _, name := range []string{"one", "two"} {
		write(a, "db", 4*MiB)
		a.Snapshot("db", name)
	}
	write(a, "db", 4*MiB)
	Refused(t, trySnapshot(a, "db", "three"), api.CodeNoSpace, "can still overwrite", "snapshots hold 8 MiB")
	fillAll(a)
}

func TestClonesAreProvisionedBesideOtherProgramsFiles(t *testing.T) {
	t.Parallel()
	a := New(t, onXFS(300*MiB))
	foreignBytes := leaveAvailable(a, 27*MiB)
	a.Create(sized("db", api.TypeBlock, 10*MiB))
	fillAll(a)
	Refused(t, ErrOf(a.Volumes.Create(a.Ctx, cloneOf("db", "one"))), api.CodeNoSpace,
		"needs 20 MiB, so that both volumes can overwrite")

	Must(t, os.Truncate(filepath.Join(a.Path("default"), "foreign"), foreignBytes-10*MiB))
	a.Create(cloneOf("db", "one"))
	Refused(t, ErrOf(a.Volumes.Create(a.Ctx, cloneOf("db", "two"))), api.CodeNoSpace, "20 MiB are provisioned")
	write(a, "one", 10*MiB)
}

func TestOfSixSnapshotsAtOnceOnlyTheOneThatFitsIsAccepted(t *testing.T) {
	t.Parallel()
	a := New(t, onExt4(48*MiB))
	leaveAvailable(a, 23*MiB)
	for n := range 6 {
		a.CreateUsing(fmt.Sprint("v", n), 3*MiB, 3*MiB)
	}
	// No copy can end, so each request meets the others' reservations and not their data.
	_, release := a.Stall(a.Path("default"), "copy")
	results := make(chan error, 6)
	var calls sync.WaitGroup
	for n := range 6 {
		calls.Go(func() { results <- trySnapshot(a, fmt.Sprint("v", n), "s") })
	}
	for range 5 {
		Refused(t, <-results, api.CodeNoSpace, "copies under way take 3 MiB")
	}
	release()
	calls.Wait()
	Must(t, <-results)
	a.AwaitJobs()
	taken := Got(a.Snapshots.List(a.Ctx, api.SnapshotFilter{}))(t).Items
	Equal(t, []any{len(taken), taken[0].State}, []any{1, api.StateReady})
}

func TestSnapshotsOfAnUnchangedDiskCountOnce(t *testing.T) {
	t.Parallel()
	a := New(t, onXFS(300*MiB))
	a.Create(sized("db", api.TypeBlock, 16*MiB))
	fillAll(a)
	for n := range 7 {
		a.Snapshot("db", fmt.Sprint("s", n))
	}
	awaitSnapshots := func(inPoolMiB, inFirstMiB int64) {
		await.Until(t, fmt.Sprintf("the snapshots hold %d MiB, and the first %d", inPoolMiB, inFirstMiB), func() bool {
			inPool := Got(a.Pools.Get(a.Ctx, "default"))(t).Space.SnapshotBytes
			first := Got(a.Snapshots.Get(a.Ctx, "db@s0"))(t)
			return inPool/MiB == inPoolMiB && first.UsedBytes/MiB == inFirstMiB && first.DataBytes/MiB == 16
		})
	}
	awaitSnapshots(0, 0)
	write(a, "db", 4*MiB)
	awaitSnapshots(4, 0)
	for n := 1; n < 7; n++ {
		Must(t, a.Snapshots.Delete(a.Ctx, fmt.Sprint("db@s", n)))
	}
	awaitSnapshots(4, 4)
}

func TestOtherProgramsFilesThatVoidTheGuaranteeRaiseAnEvent(t *testing.T) {
	t.Parallel()
	a := New(t, onExt4(96*MiB))
	a.Create(sized("db", api.TypeBlock, 60*MiB))
	maintain(a)
	Equal(t, len(a.EventsOf("pool.overcommitted")), 0)
	allocateForeign(a, 40*MiB)
	maintain(a)
	a.AwaitEvent("pool.overcommitted", "remove other programs' files")
	Equal(t, a.NeedsAttention("no longer guarantees"), true)
	Must(t, os.Remove(filepath.Join(a.Path("default"), "foreign")))
	maintain(a)
	Equal(t, a.NeedsAttention("no longer guarantees"), false)
}

// changeAtRandom makes one request, and reports whether it was accepted. Only a lack of space may refuse it.
func changeAtRandom(a *Appliance, random *rand.Rand, step int) (accepted bool) {
	name, extraBytes := fmt.Sprint("n", step), (1+random.Int64N(6))*MiB
	live := Got(a.Volumes.List(a.Ctx, api.VolumeFilter{}))(a.T).Items
	trash := a.Names(api.VolumeFilter{Deleted: true})
	snapshots := Got(a.Snapshots.List(a.Ctx, api.SnapshotFilter{}))(a.T).Items
	var v api.Volume
	var snapshot api.Snapshot
	if len(live) > 0 {
		v = live[random.IntN(len(live))]
	}
	if len(snapshots) > 0 {
		snapshot = snapshots[random.IntN(len(snapshots))]
	}
	var err error
	switch action := random.IntN(14); {
	case len(live) == 0 || action < 2:
		kind := []api.VolumeType{api.TypeBlock, api.TypeFile}[random.IntN(2)]
		if _, err = a.Volumes.Create(a.Ctx, sized(name, kind, extraBytes)); err == nil {
			write(a, name, extraBytes/2)
		}
	case action == 2:
		_, err = a.Volumes.Update(a.Ctx, v.Name, api.UpdateVolume{SizeBytes: new(v.SizeBytes + extraBytes)})
	case action == 3:
		_, err = a.Volumes.Create(a.Ctx, cloneOf(v.Name, name))
	case action == 4:
		err = a.Volumes.Delete(a.Ctx, v.Name)
	case action == 5 && len(trash) > 0:
		_, err = a.Volumes.Undelete(a.Ctx, trash[0], api.Undelete{})
	case action == 6 && len(snapshots) > 0:
		_, err = a.Volumes.Create(a.Ctx, cloneOf(snapshot.ID, name))
	case action == 7 && len(snapshots) > 0 && ErrOf(a.Volumes.Get(a.Ctx, snapshot.VolumeID)) == nil:
		_, err = a.Snapshots.Restore(a.Ctx, snapshot.ID)
	case action < 11:
		err = trySnapshot(a, v.Name, name)
	default:
		write(a, v.Name, random.Int64N(v.SizeBytes-2*chunkBytes))
	}
	if err != nil {
		Refused(a.T, err, api.CodeNoSpace)
	}
	a.Quiesce()
	return err == nil
}

func TestEveryVolumeCanFillItsSizeAfterAnyAcceptedRequests(t *testing.T) {
	t.Parallel()
	pools := map[string]func(*Appliance){"ext4": onExt4(48 * MiB), "xfs": onXFS(300 * MiB)}
	for filesystem, mount := range pools {
		for seed := range uint64(2) {
			t.Run(fmt.Sprint(filesystem, "/", seed), func(t *testing.T) {
				t.Parallel()
				a, random, refusals := New(t, mount), rand.New(rand.NewPCG(seed, 0)), 0
				leaveAvailable(a, 32*MiB)
				for step := range 50 {
					if !changeAtRandom(a, random, step) {
						refusals++
					}
				}
				if refusals == 0 {
					t.Fatalf("the requests never reached the pool's limit: %s", spaceInMiB(a))
				}
				fillAll(a)
				Equal(t, len(a.EventsOf("snapshot.failed"))+len(a.EventsOf("volume.failed")), 0)
				a.Quiesce()
				a.RequireConsistent()
			})
		}
	}
}

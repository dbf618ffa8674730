// Package powercut repeatedly cuts the power of a real appliance under load. After each cut it checks that the
// appliance still has everything that its clients rely on. docs/durability.md describes the method.
//
// [Run] covers I/O, snapshots, clones and moves, [RunReplicas] two appliances, and [RunBackups] backups and schedules.
// Each data directory and each pool has a filesystem of its own. A seed fixes the calls and the plan of each cut, but
// not how the scheduler interleaves them.
package powercut

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/rig"
)

const (
	filesystemBytes    = 512 << 20
	minCalls, maxCalls = 60, 360 // The number of calls between two cuts, summed over all tenants.
	// concludeEvery is the number of cuts after which a run waits until interrupted moves have been cleaned up.
	concludeEvery = 20
)

// cutKind is a way to cut the power. A run cycles through cutKinds.
type cutKind int

const (
	// underLoad stops everything at once, with a call of each tenant in flight.
	underLoad cutKind = iota
	// afterLastReply lets the load end, and stops everything just after one more call on each pool has been answered.
	// This exposes a missing sync, which under load another client's sync of the same journal would hide.
	afterLastReply
	// filesystemsFirst stops the XFS filesystems one by one under load, and then the rest. In between, the appliance
	// must not acknowledge anything that a stopped filesystem has dropped.
	filesystemsFirst
)

var cutKinds = []cutKind{afterLastReply, underLoad, afterLastReply, underLoad, filesystemsFirst}

type run struct {
	*host
	random  *rand.Rand
	tenants []*tenant
	// stopFirst holds the filesystems that may stop before the appliance does. Ext4 is not among them: an fsync that
	// overlaps its shutdown can succeed although the file's new size is lost.
	stopFirst []*rig.LoopFS
}

// Run cuts the power the given number of times, and logs what the cuts covered. No test that creates a mount
// namespace may run in parallel, because that would keep a stopped filesystem mounted.
func Run(t *testing.T, cuts int, seed uint64) {
	r := start(t, seed)
	began := time.Now()
	for cut := range cuts {
		kind := cutKinds[cut%len(cutKinds)]
		if err := r.loadAndCut(kind); err != nil {
			t.Fatalf("before cut %d of seed %d: %v", cut+1, seed, err)
		}
		if err := r.restartAndVerify(kind, (cut+1)%concludeEvery == 0); err != nil {
			t.Fatalf("after cut %d of seed %d: %v", cut+1, seed, err)
		}
		if (cut+1)%25 == 0 {
			t.Logf("%d cuts in %v", cut+1, time.Since(began).Round(time.Second))
		}
	}
	r.report(cuts, seed)
}

func start(t *testing.T, seed uint64) *run {
	data, sharing := rig.MountXFS(t, filesystemBytes), rig.MountXFS(t, filesystemBytes)
	copying, ext4 := rig.MountXFSWithoutReflinks(t, filesystemBytes), rig.MountExt4(t, filesystemBytes)
	r := &run{host: startHost(t, data, sharing, copying, ext4), random: rand.New(rand.NewPCG(seed, 0))}
	r.stopFirst = []*rig.LoopFS{data, sharing, copying}
	pools := map[string]*rig.LoopFS{"reflinks": sharing, "copies": copying, "ext4": ext4}
	for _, name := range slices.Sorted(maps.Keys(pools)) {
		if pool := r.addPool(name, pools[name]); pool.Abilities.Reflinks != (name == "reflinks") {
			t.Fatalf("adding pool %s gave %+v", name, pool)
		}
		r.tenants = append(r.tenants,
			r.newTenant(r.random, api.ProtocolISCSI, api.CacheWritethrough, name),
			r.newTenant(r.random, api.ProtocolISCSI, api.CacheWriteback, name),
			r.newTenant(r.random, api.ProtocolNFS4, "", name), r.newTenant(r.random, api.ProtocolNFS3, "", name),
		)
	}
	return r
}

func (h *host) newTenant(random *rand.Rand, protocol api.Protocol, cache api.CacheMode, pool string) *tenant {
	t := &tenant{
		ctx: h.t.Context(), api: h.appliance.Client, pools: h.pools, protocol: protocol, cache: cache,
		random: rand.New(rand.NewPCG(random.Uint64(), 0)),
		counts: counts{acknowledged: map[string]int{}, interrupted: map[string]int{}},
	}
	request, data := t.blank(cmp.Or(string(cache), string(protocol))+"-"+pool, pool)
	t.volume = h.appliance.Create(request)
	t.state = state{
		settings: settings{sizeBytes: request.SizeBytes, granted: true}, placement: placement{pool: pool}, data: data,
	}
	h.t.Cleanup(t.detach)
	return t
}

// inParallel runs work for all tenants concurrently.
func inParallel(tenants []*tenant, work func(*tenant) error) error {
	var all sync.WaitGroup
	failures := make([]error, len(tenants))
	for i, t := range tenants {
		all.Go(func() {
			if err := work(t); err != nil {
				failures[i] = fmt.Errorf("%s: %w", t.volume.Name, err)
			}
		})
	}
	all.Wait()
	return errors.Join(failures...)
}

// loadAndCut runs the load and cuts the power. It counts calls and not time, so that a cut covers as much on a slow
// machine.
func (r *run) loadAndCut(how cutKind) error {
	var callsLeft atomic.Int32
	var cutting atomic.Bool
	callsLeft.Store(minCalls + r.random.Int32N(maxCalls-minCalls))
	due, ended := make(chan struct{}), make(chan error, 1)
	markDue := sync.OnceFunc(func() { close(due) })
	go func() {
		ended <- inParallel(r.tenants, func(t *tenant) error {
			defer markDue()
			for {
				if callsLeft.Add(-1) < 0 {
					if markDue(); how == afterLastReply {
						return nil
					}
				}
				if err := t.step(); err != nil && cutting.Load() {
					return nil
				} else if err != nil {
					return err
				}
			}
		})
	}()
	<-due
	if how == afterLastReply {
		if err := <-ended; err != nil {
			return err
		}
		last := map[string]*tenant{} // By pool.
		for _, i := range r.random.Perm(len(r.tenants)) {
			last[r.tenants[i].state.pool] = r.tenants[i]
		}
		defer cutPower(r.host)
		return inParallel(slices.Collect(maps.Values(last)), (*tenant).step)
	}
	r.pause()
	cutting.Store(true)
	if how == filesystemsFirst {
		for _, i := range r.random.Perm(len(r.stopFirst)) {
			r.stopFirst[i].CutPower()
			r.pause()
		}
	}
	cutPower(r.host)
	err := <-ended
	if how == filesystemsFirst { // A pool that goes offline revokes its clients' opens.
		for _, t := range r.tenants {
			t.node.reboot()
		}
	}
	return err
}

func (r *run) pause() { time.Sleep(time.Duration(r.random.Int64N(int64(10 * time.Millisecond)))) }

func (r *run) restartAndVerify(kind cutKind, awaitMoves bool) error {
	r.powerOn()
	if awaitMoves {
		if err := retryUntilTimeout(func() error { return checkMovesConcluded(r.pools) }); err != nil {
			return err
		}
	}
	listed, err := r.awaitReconciled()
	if err != nil {
		return err
	}
	return inParallel(r.tenants, func(t *tenant) error {
		t.detach()
		t.api = r.appliance.Client
		return t.verify(listed, kind == filesystemsFirst)
	})
}

func (r *run) report(cuts int, seed uint64) {
	sum := counts{acknowledged: map[string]int{}, interrupted: map[string]int{}}
	var acknowledged, interrupted int
	for _, t := range r.tenants {
		for kind, count := range t.counts.acknowledged {
			sum.acknowledged[kind] += count
			acknowledged += count
		}
		for kind, count := range t.counts.interrupted {
			sum.interrupted[kind] += count
			interrupted += count
		}
		sum.droppedSectors += t.counts.droppedSectors
		sum.faults += t.counts.faults
		sum.completeCopies += t.counts.completeCopies
		sum.failedCopies += t.counts.failedCopies
	}
	for _, kind := range slices.Sorted(maps.Keys(sum.acknowledged)) {
		r.t.Logf("%-30s %6d acknowledged, %4d interrupted", kind, sum.acknowledged[kind], sum.interrupted[kind])
	}
	r.t.Logf("%d cuts with seed %d lost nothing: %d calls were acknowledged and %d interrupted",
		cuts, seed, acknowledged, interrupted)
	r.t.Logf("copies were found complete %d times, and failed %d times", sum.completeCopies, sum.failedCopies)
	r.t.Logf("%d sectors that were not yet stable were dropped, and initiators were faulted %d times",
		sum.droppedSectors, sum.faults)
	if sum.droppedSectors == 0 || sum.faults == 0 {
		r.t.Error("no unstable write was dropped, or no write cache was lost, so these cuts prove nothing")
	}
}

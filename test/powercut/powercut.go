// Package powercut cuts the power of a real appliance under load, again and again, and checks each time
// that all it had acknowledged as stable is still there. docs/durability.md has the method.
//
// The data folder and two pools each lie on an XFS of their own. A seed fixes the calls and the plan of
// each cut, but not how the scheduler interleaves them.
package powercut

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/rig"
)

const (
	filesystemBytes    = 512 << 20
	minCalls, maxCalls = 30, 180 // Of all tenants together, between two cuts.
)

// A cut takes one of these forms, in turn.
type form int

const (
	// amidLoad stops everything at once, with a call of each tenant in flight.
	amidLoad form = iota
	// afterLastWord lets the load end, and stops everything just after one more call on each pool has been
	// answered. A filesystem has one journal, so under load another's sync would cover one that is missing.
	afterLastWord
	// disksFirst stops the filesystems one by one under load, and then the appliance, which meanwhile must
	// acknowledge nothing that they no longer keep.
	disksFirst
)

var forms = []form{afterLastWord, amidLoad, afterLastWord, amidLoad, disksFirst}

type run struct {
	t           *testing.T
	random      *rand.Rand
	appliance   *rig.Appliance
	filesystems []*rig.LoopFS
	pools       map[string]string
	tenants     [][]*tenant // By pool.
}

// Run makes so many cuts, and logs what they covered. It unmounts, so no other test may run beside it:
// a mount namespace made meanwhile would keep a stopped filesystem alive.
func Run(t *testing.T, cuts int, seed uint64) {
	r := start(t, seed)
	began := time.Now()
	for cut := range cuts {
		if err := r.loadAndCut(forms[cut%len(forms)]); err != nil {
			t.Fatalf("before cut %d of seed %d: %v", cut+1, seed, err)
		}
		if err := r.restartAndVerify(); err != nil {
			t.Fatalf("after cut %d of seed %d: %v", cut+1, seed, err)
		}
		if (cut+1)%25 == 0 {
			t.Logf("%d cuts in %v", cut+1, time.Since(began).Round(time.Second))
		}
	}
	r.report(cuts, seed)
}

func start(t *testing.T, seed uint64) *run {
	data, sharing, copying := rig.MountXFS(t, filesystemBytes), rig.MountXFS(t, filesystemBytes), rig.MountXFSWithoutReflinks(t, filesystemBytes)
	r := &run{
		t: t, random: rand.New(rand.NewPCG(seed, 0)), filesystems: []*rig.LoopFS{data, sharing, copying},
		pools:     map[string]string{"reflinks": sharing.Dir, "copies": copying.Dir},
		appliance: rig.Start(t, rig.Options{DataDir: filepath.Join(data.Dir, "data")}),
	}
	for _, name := range slices.Sorted(maps.Keys(r.pools)) {
		pool, err := r.appliance.Client.AddPool(t.Context(), api.AddPool{Name: name, Path: r.pools[name]})
		if err != nil || pool.Abilities.Reflinks != (name == "reflinks") {
			t.Fatalf("adding pool %s gave %+v and %v", name, pool, err)
		}
		r.tenants = append(r.tenants, []*tenant{
			r.newTenant(api.ProtocolISCSI, name), r.newTenant(api.ProtocolNFS4, name), r.newTenant(api.ProtocolNFS3, name),
		})
	}
	return r
}

func (r *run) newTenant(protocol api.Protocol, pool string) *tenant {
	t := &tenant{
		ctx: r.t.Context(), api: r.appliance.Client, pools: r.pools, protocol: protocol, random: rand.New(rand.NewPCG(r.random.Uint64(), 0)),
		tally: tally{acknowledged: map[string]int{}, interrupted: map[string]int{}},
	}
	request, data := t.blank(string(protocol)+"-"+pool, pool)
	t.volume = r.appliance.Create(request)
	t.state = state{settings: settings{sizeBytes: request.SizeBytes, granted: true}, data: data}
	r.t.Cleanup(t.detach)
	return t
}

// together runs work for each tenant at once.
func together(tenants []*tenant, work func(*tenant) error) error {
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

// loadAndCut counts calls and not time, so that a cut covers as much on a slow machine.
func (r *run) loadAndCut(how form) error {
	var callsLeft atomic.Int32
	var cutting atomic.Bool
	callsLeft.Store(minCalls + r.random.Int32N(maxCalls-minCalls))
	due, ended := make(chan struct{}), make(chan error, 1)
	markDue := sync.OnceFunc(func() { close(due) })
	go func() {
		ended <- together(slices.Concat(r.tenants...), func(t *tenant) error {
			defer markDue()
			for {
				if callsLeft.Add(-1) < 0 {
					if markDue(); how == afterLastWord {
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
	if how == afterLastWord {
		var last []*tenant
		for _, ofPool := range r.tenants {
			last = append(last, ofPool[r.random.IntN(len(ofPool))])
		}
		if err := <-ended; err != nil {
			return err
		}
		defer r.cut()
		return together(last, (*tenant).step)
	}
	r.pause()
	cutting.Store(true)
	if how == disksFirst {
		for _, i := range r.random.Perm(len(r.filesystems)) {
			r.filesystems[i].CutPower()
			r.pause()
		}
	}
	r.cut()
	err := <-ended
	if how == disksFirst { // A pool that goes offline revokes its clients' opens.
		for _, t := range slices.Concat(r.tenants...) {
			t.node.reboot()
		}
	}
	return err
}

func (r *run) pause() { time.Sleep(time.Duration(r.random.Int64N(int64(10 * time.Millisecond)))) }

// cut stops the filesystems without waiting for the process to end, so that its syncs are cut short too.
// Once the signal is sent it runs no more of its own code, so to it they stop at the same moment.
func (r *run) cut() {
	if err := syscall.Kill(r.appliance.PID(), syscall.SIGKILL); err != nil {
		r.t.Fatal(err)
	}
	for _, filesystem := range r.filesystems {
		filesystem.CutPower()
	}
	r.appliance.Kill()
}

func (r *run) restartAndVerify() error {
	for _, filesystem := range r.filesystems {
		filesystem.Unmount()
		filesystem.Mount()
	}
	r.appliance.Start()
	var listed listing
	err := patiently(func() (err error) {
		if listed, err = list(r.t.Context(), r.appliance.Client); err != nil {
			return err
		}
		return listed.checkSettled(r.pools)
	})
	if err != nil {
		return err
	}
	return together(slices.Concat(r.tenants...), func(t *tenant) error {
		t.detach()
		t.api = r.appliance.Client
		return t.verify(listed)
	})
}

func (r *run) report(cuts int, seed uint64) {
	sum := tally{acknowledged: map[string]int{}, interrupted: map[string]int{}}
	var acknowledged, interrupted int
	for _, t := range slices.Concat(r.tenants...) {
		for kind, count := range t.tally.acknowledged {
			sum.acknowledged[kind] += count
			acknowledged += count
		}
		for kind, count := range t.tally.interrupted {
			sum.interrupted[kind] += count
			interrupted += count
		}
		sum.droppedSectors += t.tally.droppedSectors
		sum.wholeCopies += t.tally.wholeCopies
		sum.failedCopies += t.tally.failedCopies
	}
	for _, kind := range slices.Sorted(maps.Keys(sum.acknowledged)) {
		r.t.Logf("%-30s %6d acknowledged, %4d cut short", kind, sum.acknowledged[kind], sum.interrupted[kind])
	}
	r.t.Logf("%d cuts with seed %d lost nothing: %d calls acknowledged and %d cut short; copies found whole %d times and failed %d times; "+
		"%d sectors that were not yet stable are gone", cuts, seed, acknowledged, interrupted, sum.wholeCopies, sum.failedCopies, sum.droppedSectors)
	if sum.droppedSectors == 0 {
		r.t.Error("every unstable write survived, so these cuts prove nothing")
	}
}

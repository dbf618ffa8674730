package wire

import (
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/test/await"
)

type task struct{ run, refuse func() }

func (t task) Run()    { t.run() }
func (t task) Refuse() { t.refuse() }

// hang submits jobs that block until the test ends.
func hang(t *testing.T, w *Workers, volume store.ID, count, bytes int) (started, refused *atomic.Int64) {
	started, refused = new(atomic.Int64), new(atomic.Int64)
	for range count {
		w.Submit(&Job{Volume: volume, Bytes: bytes, Task: task{
			run:    func() { started.Add(1); <-t.Context().Done() },
			refuse: func() { refused.Add(1) },
		}})
	}
	return started, refused
}

func runOne(t *testing.T, w *Workers, volume store.ID, bytes int) {
	t.Helper()
	var ran atomic.Bool
	w.Submit(&Job{Volume: volume, Bytes: bytes, Task: task{run: func() { ran.Store(true) }, refuse: func() {}}})
	await.Until(t, "the job has run", ran.Load)
}

func TestHungVolumesStopNoOther(t *testing.T) {
	w := &Workers{StallTimeout: time.Hour}
	for volume := range byte(8) {
		hang(t, w, store.ID{volume}, 20, 1<<20)
		hang(t, w, store.ID{volume}, 100, 100)
	}
	runOne(t, w, store.ID{99}, 100)

	// Heavy jobs have to wait until the hung volumes count as stalled, starting with those that hold the slots.
	var ran atomic.Bool
	w.Submit(&Job{Volume: store.ID{98}, Bytes: 1 << 20, Task: task{run: func() { ran.Store(true) }}})
	for range 2 * (sweepsToStall + 1) {
		if w.sweep(); ran.Load() {
			return
		}
		time.Sleep(time.Millisecond)
	}
	await.Until(t, "the heavy job has run", ran.Load)
}

func TestAStalledVolumeRefusesWhatCannotStart(t *testing.T) {
	w := &Workers{StallTimeout: 200 * time.Millisecond}
	started, refused := hang(t, w, store.ID{1}, maxVolumeRunning+10, 100)
	await.Until(t, "the queue is refused", func() bool {
		return started.Load() == maxVolumeRunning &&
			refused.Load() == 10
	})
	if _, refused := hang(t, w, store.ID{1}, 1, 100); refused.Load() != 1 {
		t.Fatal("a further job was not refused at once")
	}
}

func TestHeavyJobsDoNotBlockLightOnes(t *testing.T) {
	w := &Workers{StallTimeout: time.Hour}
	started, _ := hang(t, w, store.ID{1}, 100, 1<<20)
	runOne(t, w, store.ID{1}, 4096)
	await.Until(t, "the heavy slots are taken", func() bool { return started.Load() == maxVolumeHeavy })
}

func TestOwnersAreServedInRoundRobinOrder(t *testing.T) {
	w := &Workers{StallTimeout: time.Hour}
	hang(t, w, store.ID{}, maxVolumeRunning-1, 0)
	gate := make(chan struct{})
	w.Submit(&Job{Task: task{run: func() { <-gate }}})

	var order []string
	var done sync.WaitGroup
	submit := func(name string, count int) {
		owner := new(Account)
		for range count {
			done.Add(1)
			w.Submit(&Job{Owner: owner, Task: task{run: func() { order = append(order, name); done.Done() }}})
		}
	}
	submit("greedy", 4)
	submit("modest", 2)
	close(gate)
	done.Wait()
	if want := []string{"greedy", "modest", "greedy", "modest", "greedy", "greedy"}; !slices.Equal(order, want) {
		t.Fatalf("jobs ran as %v, want %v", order, want)
	}
}

func TestIdleWorkersEnd(t *testing.T) {
	w := &Workers{StallTimeout: 20 * time.Millisecond}
	runOne(t, w, store.ID{1}, 0)
	await.Until(t, "nothing is left", func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		return !w.sweeping && len(w.idle) == 0 && len(w.volumes) == 0 && w.load == load{}
	})
}

func TestAFullBudgetStopsOnlyThoseWhoFilledIt(t *testing.T) {
	const large = 1 << 20
	var b Budget
	flooder, other := netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")
	var holders []*Account
	for range 1000 {
		if a := b.Open(flooder); a.TryReserve(large) {
			holders = append(holders, a)
		}
	}
	if len(holders) != budgetBytes/large {
		t.Fatalf("%d connections hold 1 MiB each", len(holders))
	}
	if !b.Open(other).TryReserve(large) {
		t.Error("another address was refused")
	}
	small := b.Open(flooder)
	if !small.TryReserve(ChunkBytes + 4096) {
		t.Error("a small request was refused")
	}

	waiter, quitter := b.Open(flooder), b.Open(flooder)
	results := make(chan bool)
	go func() { results <- quitter.Reserve(large) }()
	quitter.Close()
	if <-results {
		t.Error("a closed account was given memory")
	}
	go func() { results <- waiter.Reserve(large) }()
	for _, holder := range holders[:3] {
		holder.Release(large)
	}
	if !<-results {
		t.Error("a waiting account was refused")
	}
}

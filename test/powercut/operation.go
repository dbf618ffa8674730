package powercut

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"
)

// operation is long work, such as a transfer or a backup, that a run cuts the power under.
type operation struct {
	name string
	// run makes one cut through [cutter.cut], restarts the hosts, and verifies them.
	run func(*cutter) error
}

// cutter chooses the moment at which one kind of operation is cut.
type cutter struct {
	random     *rand.Rand
	afterReply bool          // Cut just after the work has been acknowledged, which exposes a missing sync.
	duration   time.Duration // How long one tenant's work took before the last cut of that kind.

	acknowledged, interrupted int
}

// cut runs work for each tenant, and cuts the power of the hosts at a random moment of it, or just after its end. It
// returns the tenants whose work was acknowledged. Work that fails before the cut is an error.
func (c *cutter) cut(tenants []*tenant, work func(*tenant) error, hosts ...*host) (map[*tenant]bool, error) {
	if c.afterReply {
		return c.cutAfterReply(tenants, work, hosts)
	}
	var cutting atomic.Bool
	var failure error
	ended, succeeded := make(chan struct{}), make([]bool, len(tenants))
	go func() {
		defer close(ended)
		failure = inParallel(tenants, func(t *tenant) error {
			err := work(t)
			if succeeded[slices.Index(tenants, t)] = err == nil; cutting.Load() {
				return nil
			}
			return err
		})
	}()
	select {
	case <-ended:
	case <-time.After(time.Duration(c.random.Float64() * float64(c.duration))):
	}
	cutting.Store(true)
	cutPower(hosts...)
	<-ended
	acknowledged := map[*tenant]bool{}
	for i, t := range tenants {
		if acknowledged[t] = succeeded[i]; succeeded[i] {
			c.acknowledged++
		} else {
			c.interrupted++
		}
	}
	return acknowledged, failure
}

// cutAfterReply runs the work for one tenant at a time. Otherwise one's sync of the whole filesystem would hide a sync
// that the other's work lacks.
func (c *cutter) cutAfterReply(tenants []*tenant, work func(*tenant) error, hosts []*host) (map[*tenant]bool, error) {
	defer cutPower(hosts...)
	acknowledged, began := map[*tenant]bool{}, time.Now()
	for _, i := range c.random.Perm(len(tenants)) {
		if err := inParallel(tenants[i:i+1], work); err != nil {
			return nil, err
		}
		acknowledged[tenants[i]] = true
		c.acknowledged++
	}
	c.duration = time.Since(began) / time.Duration(len(tenants))
	return acknowledged, nil
}

// cutOperations cuts the operations in turn. The first cut of each, and then every third, comes just after its reply.
func cutOperations(t *testing.T, random *rand.Rand, cuts int, seed uint64, operations ...operation) {
	cutters := map[string]*cutter{}
	for cut := range cuts {
		next := operations[cut%len(operations)]
		if cutters[next.name] == nil {
			cutters[next.name] = &cutter{random: random}
		}
		c := cutters[next.name]
		c.afterReply = cut/len(operations)%3 == 0
		if err := next.run(c); err != nil {
			t.Fatalf("cut %d of seed %d, in a %s: %v", cut+1, seed, next.name, err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(cutters)) {
		c := cutters[name]
		t.Logf("%-30s %6d acknowledged, %4d interrupted", name, c.acknowledged, c.interrupted)
	}
	t.Logf("%d cuts with seed %d lost nothing", cuts, seed)
}

// changeData makes a few random changes through the tenant's protocol.
func (t *tenant) changeData() error {
	for range 4 + t.random.IntN(12) {
		if err := t.connection.change(t); err != nil {
			return err
		}
	}
	return nil
}

// possibleData returns the contents that the volume may have after a cut.
func (t *tenant) possibleData() []content {
	if t.inFlight != nil {
		return []content{t.state.data, t.inFlight.data}
	}
	return []content{t.state.data}
}

// resume connects to the tenant's volume on a host, requires one of the contents there, and continues from it.
func (t *tenant) resume(h *host, possible []content) (err error) {
	t.detach()
	t.api = h.appliance.Client
	if t.volume, err = t.api.Volume(t.ctx, t.volume.ID); err != nil {
		return err
	}
	if t.connection, err = t.attach(t.volume, &t.node); err != nil {
		return fmt.Errorf("connecting: %w", err)
	}
	var s observation
	if err := t.connection.read(&s); err != nil {
		return fmt.Errorf("reading back: %w", err)
	}
	matched, err := matchOne(possible, s.data)
	if err != nil {
		return err
	}
	t.state.data, _ = matched.asFound(s.data)
	t.state.reservation, t.inFlight = s.reservation, nil
	return nil
}

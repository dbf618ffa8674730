// Package space admits requests by their pool's free space, and purges the trash early when a pool runs short.
package space

import (
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/server/reconcile"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/server/usage"
	"stowage.dev/stowage/store/pool"
)

const reservePercent = 5

// Config is what an Accountant works with.
type Config struct {
	Catalog    *catalog.Catalog
	Usage      *usage.Tracker
	Reconciler *reconcile.Reconciler
	Report     *report.Reporter
	Now        func() time.Time
}

// Accountant decides what fits into a pool. It is safe for concurrent use.
type Accountant struct {
	Config

	mu    sync.Mutex // Guards pools, and the fields of their states that say so.
	pools map[*pools.Pool]*poolState
}

type poolState struct {
	evicting pools.Lock

	// Guarded by Accountant.mu.
	fullness int // The highest of fullnessMarks that the pool has passed, or zero.
	freeing  freeing
}

// New returns an Accountant.
func New(config Config) *Accountant {
	return &Accountant{Config: config, pools: map[*pools.Pool]*poolState{}}
}

func (a *Accountant) state(p *pools.Pool) *poolState {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.pools[p] == nil {
		a.pools[p] = &poolState{evicting: pools.NewLock()}
	}
	return a.pools[p]
}

// figures is a pool's space at one moment.
type figures struct {
	pool.Space
	usage.Totals
	overcommit float64
}

func (a *Accountant) figures(p *pools.Pool) figures {
	return figures{Space: p.Space(), Totals: a.Usage.Totals(p), overcommit: p.Row().Overcommit}
}

// spare is the free space beyond the reserve. It may be negative.
func (f figures) spare() int64 { return f.FreeBytes - f.TotalBytes*reservePercent/100 }

// capacity is what the volumes could hold in all, if reclaimedBytes of the trash were purged.
func (f figures) capacity(reclaimedBytes int64) int64 {
	// Clones that share blocks each count them, so the sum can exceed what the filesystem holds.
	return f.spare() + min(f.LiveBytes+reclaimedBytes, f.UsedBytes)
}

// available is how much more the pool may provision.
func (f figures) available() int64 {
	if f.spare()+f.TrashBytes <= 0 {
		return 0
	}
	allowed := min(float64(f.capacity(f.TrashBytes))*f.overcommit, math.MaxInt64/2)
	return max(0, int64(allowed)-f.ProvisionedBytes) &^ (api.BlockBytes - 1)
}

// Provision refreshes a pool's figures, and returns the check that it may provision moreBytes. Advice is a further way
// out for the error.
func (a *Accountant) Provision(about report.Subject, p *pools.Pool, moreBytes int64, advice string) (catalog.Check, error) {
	fits := func() error {
		if f := a.figures(p); moreBytes > f.available() {
			return api.Errorf(api.CodeNoSpace, "%s: pool %q has room for %s, and %s were asked for (%s are provisioned, "+
				"and %d%% stays free); grow the pool, raise its overcommit, or %s", about.Title, p.Name(),
				api.FormatSize(f.available()), api.FormatSize(moreBytes), api.FormatSize(f.ProvisionedBytes),
				reservePercent, advice).At("size_bytes")
		}
		return nil
	}
	if fits() != nil {
		a.Usage.MeasureStale(p.Context(), p)
	}
	return fits, p.RefreshSpace()
}

// ProvisionAgain is Provision for an undelete. A pool that is past its reserve can provision nothing at any overcommit,
// and that must not keep data from its owner.
func (a *Accountant) ProvisionAgain(about report.Subject, p *pools.Pool, moreBytes int64) (catalog.Check, error) {
	fits, err := a.Provision(about, p, moreBytes, "delete another volume")
	return func() error {
		if f := a.figures(p); f.spare()+f.TrashBytes <= 0 {
			return nil
		}
		return fits()
	}, err
}

// AdmitCopy refuses a snapshot or a restore that the pool has no space to copy. With reflinks it needs none.
func (a *Accountant) AdmitCopy(about report.Subject, p *pools.Pool, copyBytes int64) error {
	onDisk, err := p.Online()
	if err != nil || onDisk.Info().Abilities.Reflink {
		return err
	}
	if err := p.RefreshSpace(); err != nil {
		return err
	}
	f := a.figures(p)
	if spare := max(0, f.spare()+f.TrashBytes); copyBytes > spare {
		return api.Errorf(api.CodeNoSpace, "%s: pool %q has no reflinks, so %s must be copied, and it has %s to spare; "+
			"grow the pool, or delete snapshots or volumes",
			about.Title, p.Name(), api.FormatSize(copyBytes), api.FormatSize(spare))
	}
	a.evict(p.Context(), p, func(f figures) int64 { return copyBytes - f.spare() })
	return nil
}

// View returns a pool's space for the API.
func (a *Accountant) View(p *pools.Pool) api.Space {
	f := a.figures(p)
	view := api.Space{
		TotalBytes: f.TotalBytes, UsedBytes: f.UsedBytes, FreeBytes: f.FreeBytes,
		PromisedBytes: f.ProvisionedBytes, SnapshotBytes: f.SnapshotBytes, TrashBytes: f.TrashBytes,
	}
	if p.Err() == nil {
		view.AvailableBytes = f.available()
	}
	return view
}

// fullnessMarks are the percentages of a pool's capacity that raise an event.
var fullnessMarks = []int{80, 90}

// CheckFullness raises an event when a pool passes a mark. It must fall a little below one to pass it again.
func (a *Accountant) CheckFullness(p *pools.Pool) {
	const hysteresis = 2
	f, state := a.figures(p), a.state(p)
	percent := 100 * float64(f.UsedBytes) / float64(max(1, f.UsedBytes+f.FreeBytes))
	a.mu.Lock()
	before, now := state.fullness, 0
	for _, mark := range fullnessMarks {
		if percent >= float64(mark) || before >= mark && percent >= float64(mark-hysteresis) {
			now = mark
		}
	}
	state.fullness = now
	a.mu.Unlock()
	if f.shortForWriters() > 0 && f.TrashBytes > 0 {
		p.MaintainSoon()
	}
	if now > before {
		concern := fullnessConcern(p, now)
		a.Report.Event(p.Context(), p.Subject(), concern.Severity, "pool.filling", concern.Message)
	}
}

// Concerns returns the warning for a pool that is filling up.
func (a *Accountant) Concerns(p *pools.Pool) []report.Concern {
	state := a.state(p)
	a.mu.Lock()
	defer a.mu.Unlock()
	if state.fullness == 0 {
		return nil
	}
	return []report.Concern{fullnessConcern(p, state.fullness)}
}

func fullnessConcern(p *pools.Pool, mark int) report.Concern {
	severity := api.SeverityWarning
	if mark == slices.Max(fullnessMarks) {
		severity = api.SeverityError
	}
	return report.Concern{Severity: severity, Pool: p.Name(), Message: fmt.Sprintf(
		"pool %q is over %d%% full, with %s free; grow it, or delete snapshots or volumes",
		p.Name(), mark, api.FormatSize(p.Space().FreeBytes))}
}

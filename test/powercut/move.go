package powercut

import (
	"fmt"
	"maps"
	"slices"

	"stowage.dev/stowage/api"
)

// placement is the pool that a tenant's volume is in.
type placement struct {
	pool     string
	movingTo string // Set until the API has reported the end of a move. Meanwhile the volume may be in either pool.
}

func (p placement) check(got string) error {
	if got != p.pool && got != p.movingTo {
		return fmt.Errorf("the volume is in pool %s, want %+v", got, p)
	}
	return nil
}

// manageMove starts a move, or waits for the one that runs. The tenant keeps working in between.
func (t *tenant) manageMove() error {
	next := t.next()
	switch {
	case next.movingTo == "":
		next.movingTo = pick(t, slices.DeleteFunc(slices.Sorted(maps.Keys(t.pools)), func(pool string) bool {
			return pool == next.pool
		}))
		return t.do("API move "+string(t.volume.Type), next, func() (err error) {
			t.move, err = t.api.MoveVolume(t.ctx, t.volume.ID, api.MoveVolume{Pool: next.movingTo})
			return err
		})
	case t.volume.Type == api.TypeFile && next.granted: // A file volume switches only once it has no client.
		return t.deny()
	}
	next.placement = placement{pool: next.movingTo}
	return t.do("API await move "+string(t.volume.Type), next, func() error { return t.await(t.move, nil) })
}

package space

import (
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/server/usage"
	"stowage.dev/stowage/store/pool"
)

func (a *Accountant) AwaitEviction(p *pools.Pool) {
	a.state(p).evicting.Lock()
	a.state(p).evicting.Unlock()
}

func (a *Accountant) Awaited(p *pools.Pool) int64 { return a.awaited(p) }

func ShortForWriters(space pool.Space, provisionedBytes int64) int64 {
	return figures{Space: space, Totals: usage.Totals{ProvisionedBytes: provisionedBytes}}.shortForWriters()
}

package catalog

import (
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/store/pool"
)

// InfoOf returns a pool's description, with the findings that apply to what the pool holds now.
func (c *Catalog) InfoOf(p *pools.Pool, onDisk *pool.Pool) pool.Info {
	holdsData := c.CountLiveOn(p) > 0 || len(c.SnapshotsOn(p)) > 0
	return onDisk.Info().UsedAs(p.Row().IsDefault, holdsData)
}

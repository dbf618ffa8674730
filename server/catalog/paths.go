package catalog

import (
	"fmt"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/store/pool"
)

// CheckAdoption refuses an adopted path, which may be empty, through which clients could reach secrets or another
// volume. store/pool has already refused the directories of every pool that is mounted.
func (c *Catalog) CheckAdoption(name, path string) error { return c.checkAdoption(name, path, nil) }

// checkAdoption ignores the volumes of one pool, which may be nil.
func (c *Catalog) checkAdoption(name, path string, ignored *pools.Pool) error {
	if path == "" {
		return nil
	}
	refuse := func(format string, args ...any) error {
		return api.Errorf(api.CodeInUse, "volume %q: %q overlaps %s; choose a path apart from it",
			name, path, fmt.Sprintf(format, args...)).At("adopt_path")
	}
	if overlap(path, c.config.DataDir) {
		return refuse("the data directory %q", c.config.DataDir)
	}
	for _, p := range c.config.Pools.All() {
		if pool.Within(p.Row().Path, path) {
			return refuse("pool %q", p.Name())
		}
	}
	for _, v := range members(c, c.adopted) {
		// A volume with the same name comes from the same request, sent twice.
		if other := v.Record(); other.Name != name && v.Pool != ignored && overlap(path, other.AdoptedPath) {
			return refuse("volume %q", other.Name)
		}
	}
	return nil
}

func overlap(a, b string) bool { return pool.Within(a, b) || pool.Within(b, a) }

// WithPathUnshared calls do under the commit lock, unless the path of a new pool lies in an adopted volume.
func (c *Catalog) WithPathUnshared(poolName, path string, do func() error) error {
	c.commitMu.Lock()
	defer c.commitMu.Unlock()
	for _, v := range members(c, c.adopted) {
		if r := v.Record(); pool.Within(path, r.AdoptedPath) {
			return api.Errorf(api.CodeInUse, "pool %q: %q lies in volume %q, whose clients could read it; choose a "+
				"path outside that volume", poolName, path, r.Name)
		}
	}
	return do()
}

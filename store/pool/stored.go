package pool

import "stowage.dev/stowage/store"

// LoadManifest returns a volume's manifest as it lies on the pool.
func (p *Pool) LoadManifest(id store.ID) (Manifest, error) {
	if err := p.ready(); err != nil {
		return Manifest{}, err
	}
	return loadManifest[Manifest](p, p.volumeDir(id), id)
}

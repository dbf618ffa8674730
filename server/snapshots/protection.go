package snapshots

import (
	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/protection"
	"stowage.dev/stowage/server/record"
)

// Protection is a [protection.Source]. It returns a volume's newest complete snapshot.
func (s *Service) Protection(volume protection.Volume) api.Protection {
	var newest *record.Snapshot
	for _, snapshot := range s.Catalog.SnapshotsOf(volume.ID) {
		if r := snapshot.Record(); r.State == api.StateReady && (newest == nil || r.CreatedAt.After(newest.CreatedAt)) {
			newest = r
		}
	}
	if newest == nil {
		return api.Protection{}
	}
	return api.Protection{
		Latest: []api.RecoveryPoint{{Method: api.BySnapshot, Name: newest.Name, Time: newest.CreatedAt}},
	}
}

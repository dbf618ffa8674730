package volumes

import (
	"context"
	"slices"

	"stowage.dev/stowage/api"
)

// Recover adds to the inventory all that the pools' manifests describe and it lacks, and writes again a
// damaged manifest that it has a record of. It deletes nothing, and is safe to repeat.
func (m *Manager) Recover(ctx context.Context) (api.Recovery, error) {
	all := api.Recovery{Volumes: []string{}, Snapshots: []string{}, Problems: []string{}}
	for _, s := range m.allSites() {
		found := make(chan api.Recovery, 1)
		err := m.run(ctx, s.scanning, s.subject(), func(ctx context.Context) error {
			recovery, err := m.recoverSite(ctx, s)
			found <- recovery
			return err
		})
		if api.CodeOf(err) == api.CodeUnavailable { // One pool holds up no other.
			all.Problems = append(all.Problems, err.Error())
			continue
		} else if err != nil {
			return api.Recovery{}, err
		}
		some := <-found
		all.Volumes = append(all.Volumes, some.Volumes...)
		all.Snapshots = append(all.Snapshots, some.Snapshots...)
		all.Problems = append(all.Problems, some.Problems...)
	}
	slices.Sort(all.Volumes)
	slices.Sort(all.Snapshots)
	return all, nil
}

func (m *Manager) recoverSite(ctx context.Context, s *site) (api.Recovery, error) {
	p, err := m.online(s)
	if err != nil {
		return api.Recovery{}, err
	}
	salvage, err := m.salvage(s, p)
	if err != nil {
		return api.Recovery{}, err
	}
	m.republish(s)
	m.settleAll(s)
	m.surveySite(s, p)
	nudge(s.tendNow)
	if len(salvage.volumes)+len(salvage.snapshots) > 0 {
		m.note(ctx, s.subject(), "pool.recovered", "gave back %d volumes and %d snapshots", len(salvage.volumes), len(salvage.snapshots))
	}
	if problems := salvage.report.Problems; len(problems) > 0 {
		m.warn(ctx, s.subject(), "pool.mismatch", "has %d problems that `stowage recover` lists; the first: %s", len(problems), problems[0])
	}
	return salvage.report, nil
}

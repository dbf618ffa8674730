package replicate

import (
	"context"
	"crypto/rand"
	"slices"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/protection"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/server/replicate/peers"
	"stowage.dev/stowage/server/report"
)

// chooseGroup returns the volumes that a request applies to, the first named one first, and the ID of their group.
func (s *Service) chooseGroup(refs []string, peer *peers.Peer) (members []*catalog.Volume, id string, err error) {
	if len(refs) == 0 {
		return nil, "", report.Invalid("volumes", "give at least one volume, or a selector")
	}
	for _, ref := range refs {
		v, err := s.volumes.Catalog.Find(ref)
		if err != nil {
			return nil, "", err
		}
		if !slices.Contains(members, v) {
			members = append(members, v)
		}
	}
	if members = append(members, s.snapshottedWith(members)...); len(members) > api.MaxSnapshotGroup {
		return nil, "", api.Errorf(api.CodeTooLarge, "%d volumes are too many to be replicated together; the limit "+
			"is %d", len(members), api.MaxSnapshotGroup)
	}
	for _, v := range members {
		if err := s.requireReplicable(v, peer); err != nil {
			return nil, "", err
		}
	}
	for _, v := range filter(members, isSource) {
		group := filter(s.volumes.members(stateOf(v).Group), isSource)
		unnamed := filter(group, func(other *catalog.Volume) bool { return !slices.Contains(members, other) })
		if len(group)-len(unnamed) == len(members) {
			if !keepsKey(stateOf(v), peer) { // The earlier peer knows the ID, and could add replicas to the group.
				return append(members, unnamed...), rand.Text(), nil
			}
			return append(members, unnamed...), stateOf(v).Group, nil
		} else if len(unnamed) > 0 {
			return nil, "", api.Errorf(api.CodePrecondition, "%s is replicated together with %s; name those too, or "+
				"delete that replication first", v.Subject().Title, report.FirstFew(catalog.Names(unnamed)))
		}
	}
	return members, rand.Text(), nil
}

// snapshottedWith returns the other volumes that a schedule snapshots at one instant with one of these.
func (s *Service) snapshottedWith(named []*catalog.Volume) []*catalog.Volume {
	schedulesOf := func(v *catalog.Volume) []string {
		r := v.Record()
		return s.volumes.Protection.Of(protection.Volume{ID: v.ID, Name: r.Name, Labels: r.Labels}).Schedules
	}
	var together []string
	for _, schedule := range s.schedules() {
		covered := func(v *catalog.Volume) bool { return slices.Contains(schedulesOf(v), schedule.Name) }
		if schedule.Together && slices.ContainsFunc(named, covered) {
			together = append(together, schedule.Name)
		}
	}
	if len(together) == 0 {
		return nil
	}
	return filter(s.volumes.Catalog.Live(), func(v *catalog.Volume) bool {
		r := v.Record()
		return !slices.Contains(named, v) && r.State == api.StateReady && !r.IsReplica() &&
			slices.ContainsFunc(schedulesOf(v), func(name string) bool { return slices.Contains(together, name) })
	})
}

// requireStillReplica refuses to take up a replication that had ended, if the peer has promoted its replica since. The
// volume here is in use, and would be replaced at once.
func (s *Service) requireStillReplica(ctx context.Context, v *catalog.Volume, peer *peers.Peer) error {
	state := stateOf(v)
	if state.Role != api.ReplicationEnded || !keepsKey(state, peer) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	reply, err := peer.Link.ExchangeReplicaStates(ctx, api.ReplicaStates{
		Protocol: api.ReplicaProtocol, ApplianceID: s.applianceID,
		Volumes: []api.ReplicaState{{VolumeID: v.ID.String(), Key: state.Key}},
	})
	switch {
	case err != nil:
		return peer.Explain(err)
	case len(reply.Volumes) != 1 || reply.Volumes[0].Role == "" && !reply.Volumes[0].Absent:
		return api.Errorf(api.CodeUnavailable, "peer %q cannot say at present what has become of its replica of %s; "+
			"see `stowage volume list` there", peer.Name, v.Subject().Title)
	case reply.Volumes[0].Epoch > state.Epoch:
		return api.Errorf(api.CodePrecondition, "peer %q has promoted its copy of %s since the replication ended; "+
			"delete and purge the copy that you do not want", peer.Name, v.Subject().Title)
	}
	return nil
}

// keepsKey reports whether a volume goes on with the peer that it had. A replica there then takes only the difference.
func keepsKey(state record.Replication, peer *peers.Peer) bool {
	return state.Peer == peer.Name || state.PeerID == peer.ApplianceID
}

package volumes

import (
	"context"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/grants"
	"stowage.dev/stowage/server/nodes"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/server/revocations"
	"stowage.dev/stowage/server/scope"
	"stowage.dev/stowage/store/pool"
)

// Allow adds a grant, or replaces the one with the same Who. If that leaves any client fewer rights, it takes effect
// as a deny does: see [Service.DenyWith].
func (s *Service) Allow(ctx context.Context, ref string, grant api.Grant) (api.Volume, error) {
	v, err := s.Catalog.For(ctx).Find(ref)
	if err != nil {
		return api.Volume{}, err
	}
	grant.Who = scope.Of(ctx).StoredWho(grant.Who)
	var narrowing *revocations.Revocation
	err = s.Exports.Revoke(v, func(r record.Volume) (*revocations.Revocation, error) {
		narrowing = s.asRevocation(v, r, grant)
		return narrowing, nil
	})
	switch {
	case err != nil:
	case narrowing != nil:
		s.reportAllowed(ctx, v, *narrowing.After)
		err = s.finishRevocation(ctx, v, narrowing.Who)
	default:
		err = v.Run(ctx, func(ctx context.Context) error { return s.allow(ctx, v, grant) })
	}
	return s.reply(ctx, v, err)
}

// asRevocation returns grant as a revocation if it narrows some client's access. It returns nil for a grant that does
// not, or that needs the checks of allow.
func (s *Service) asRevocation(v *catalog.Volume, r record.Volume, grant api.Grant) *revocations.Revocation {
	old := r
	grant, err := r.Allow("who", grant)
	if err != nil {
		return nil
	}
	had, existed := old.Grants.To(grant.Who)
	changesNode := grants.IsNode(grant) && (!existed || had.Exclusive != grant.Exclusive || had.Direct != grant.Direct)
	if changesNode || !existed && s.isPending(v, grant.Who) {
		return nil
	}
	return s.narrowing(&old, &r, grant)
}

// narrowing returns the grant that turned old into next as a revocation, or nil if it leaves no client fewer rights.
func (s *Service) narrowing(old, next *record.Volume, grant api.Grant) *revocations.Revocation {
	if _, narrows := access.FindGain(s.Exports.AccessGrants(next), s.Exports.AccessGrants(old)); !narrows {
		return nil
	}
	revocation := &revocations.Revocation{Who: grant.Who, After: &grant}
	if had, existed := old.Grants.To(grant.Who); existed {
		revocation.Before = &had
	}
	return revocation
}

// allow commits a grant. The caller holds the volume's Lock.
func (s *Service) allow(ctx context.Context, v *catalog.Volume, grant api.Grant) error {
	onDisk, err := v.RequireReady()
	if err != nil {
		return err
	}
	// Earlier denies come first: a new client must not write while the one that it replaces has requests in flight.
	if len(s.Exports.Revocations().Pending(v.ID)) > 0 {
		if err := s.Reconciler.Reconcile(ctx, v); err != nil {
			return err
		}
	}
	old, r := v.Edit(), v.Edit()
	if grant, err = r.Allow("who", grant); err != nil {
		return err
	}
	if had, _ := v.Record().Grants.To(grant.Who); had == grant {
		return s.Reconciler.Reconcile(ctx, v)
	}
	if err := s.checkGrant(&r, onDisk, grant); err != nil {
		return report.At("who", err)
	}
	var checks []catalog.Check
	if grant.Direct {
		if reason := v.Withheld(); reason != "" { // No gateway would keep the node out.
			return api.Errorf(api.CodeUnavailable, "volume %q is not served, because %s", r.Name, reason)
		}
		checks = append(checks, v.RequireUnread)
	}
	r.Pending |= record.PendingManifest
	if err := s.Catalog.For(ctx).Commit(v, r, checks...); err != nil {
		return err
	}
	// If the grant narrows some client's access, it shows as pending until that client's requests have ended.
	_ = s.Exports.Revoke(v, func(enforced record.Volume) (*revocations.Revocation, error) {
		if current, _ := enforced.Grants.To(grant.Who); current != grant { // A deny has overtaken it.
			return nil, nil
		}
		return s.narrowing(&old, &r, grant), nil
	})
	s.Exports.Apply(v) // Any other grant is listed from now on, so enforce it without waiting for the pool.
	s.reportAllowed(ctx, v, grant)
	return s.Reconciler.Reconcile(ctx, v)
}

func (s *Service) reportAllowed(ctx context.Context, v *catalog.Volume, grant api.Grant) {
	s.Report.Info(ctx, v.Subject(), "grant.allowed", "admits %s%s", grant.Who, grants.DescribeOptions(grant))
}

// checkGrant refuses a grant to a group that does not exist, and one that its node could not use.
func (s *Service) checkGrant(r *record.Volume, onDisk *pool.Pool, grant api.Grant) error {
	name, isNode := grants.NodeOf(grant)
	if !isNode {
		return s.checkGroupGrant(r, grant)
	}
	node, known := s.Nodes.Lookup(name)
	switch {
	case !known:
		return nodes.NotFound(name)
	case grant.Direct && onDisk.Volumes.LustrePath(r.Manifest) == "":
		return api.Errorf(api.CodePrecondition,
			"volume %q is not a directory on Lustre, so no node can mount it directly; use NFS", r.Name)
	}
	_, err := r.Kind().NodeIQN(r, node)
	return err
}

// FollowNode makes the grants to a node apply to the IQN and the addresses that it has just registered. No pool may
// keep a node from registering, so whatever has not succeeded when ctx ends is left to the maintenance loops.
func (s *Service) FollowNode(ctx context.Context, node string) {
	granted := s.Catalog.GrantedTo(node)
	for _, v := range granted {
		s.Reconciler.Enqueue(v)
	}
	s.Reconciler.Republish(granted)
	for _, v := range granted {
		if ctx.Err() == nil {
			_ = v.Run(ctx, func(ctx context.Context) error { return s.Reconciler.Reconcile(ctx, v) })
		}
	}
}

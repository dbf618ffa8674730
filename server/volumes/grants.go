package volumes

import (
	"context"
	"errors"
	"io/fs"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/grants"
	"stowage.dev/stowage/server/nodes"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/store/pool"
)

// Allow adds a grant, or replaces the one with the same Who.
func (s *Service) Allow(ctx context.Context, ref string, grant api.Grant) (api.Volume, error) {
	v, err := s.Catalog.Change(ctx, ref, func(ctx context.Context, v *catalog.Volume) error {
		onDisk, err := v.RequireReady()
		if err != nil {
			return err
		}
		r := v.Edit()
		grant, err := r.Allow("who", grant)
		if err != nil {
			return err
		}
		if had, _ := v.Record().Grants.To(grant.Who); had == grant {
			return s.Reconciler.Reconcile(ctx, v)
		}
		if err := s.checkNodeGrant(&r, onDisk, grant); err != nil {
			return report.At("who", err)
		}
		var checks []catalog.Check
		if grant.Direct {
			checks = append(checks, v.RequireUnread)
		}
		r.Pending |= record.PendingManifest
		if err := s.Catalog.Commit(v, r, checks...); err != nil {
			return err
		}
		s.Report.Info(ctx, v.Subject(), "grant.allowed", "admits %s%s", grant.Who, grants.DescribeOptions(grant))
		return s.Reconciler.Reconcile(ctx, v)
	})
	return s.reply(ctx, v, err)
}

// Deny removes a grant, if it is there. When it returns without an error, the clients that only this grant admitted
// have no I/O in flight, and none follows. It cuts them off even while the pool is offline, but fails until the
// manifest has been written.
func (s *Service) Deny(ctx context.Context, ref, typed string) (api.Volume, error) {
	who, err := api.ParseWho("who", typed)
	if err != nil {
		return api.Volume{}, err
	}
	v, err := s.Catalog.Change(ctx, ref, func(ctx context.Context, v *catalog.Volume) error {
		r := v.Edit()
		if _, granted := r.Grants.To(who.String()); granted {
			r.Grants = r.Grants.Without(func(g api.Grant) bool { return g.Who == who.String() })
			r.Pending |= record.PendingManifest
			if err := s.Catalog.Commit(v, r); err != nil {
				return err
			}
			s.Report.Info(ctx, v.Subject(), "grant.denied", "no longer admits %s", who)
		}
		// If the volume's directory is gone, so is the manifest that could bring the grant back.
		if err := s.Reconciler.FenceAndReconcile(ctx, v); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	})
	return s.reply(ctx, v, err)
}

// checkNodeGrant refuses a grant that its node could not use.
func (s *Service) checkNodeGrant(r *record.Volume, onDisk *pool.Pool, grant api.Grant) error {
	name, isNode := grants.NodeOf(grant)
	if !isNode {
		return nil
	}
	node, known := s.Nodes.Lookup(name)
	switch {
	case !known:
		return nodes.NotFound(name)
	case grant.Direct && onDisk.LustrePath(r.Manifest) == "":
		return api.Errorf(api.CodePrecondition,
			"volume %q is not a directory on Lustre, so no node can mount it directly; use NFS", r.Name)
	}
	_, err := r.Kind().NodeIQN(r, node)
	return err
}

// FollowNode makes the grants to a node admit the IQN and the addresses that it has just registered. No pool may keep a
// node from registering, so whatever has not succeeded when ctx ends is left to the maintenance loops.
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

package volumes

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store/pool"
)

// Allow adds a grant, or replaces the one with the same Who.
func (m *Manager) Allow(ctx context.Context, ref string, grant api.Grant) (api.Volume, error) {
	v, err := m.change(ctx, ref, func(ctx context.Context, v *volume) error {
		p, err := m.requireReady(v)
		if err != nil {
			return err
		}
		old, r := v.current(), v.current()
		grant, err := r.allow("who", grant)
		if err != nil {
			return err
		}
		if had, _ := old.grantTo(grant.Who); had == grant {
			return m.settle(ctx, v)
		}
		if err := m.checkNodeGrant("who", &r, p, grant); err != nil {
			return err
		}
		var checks []check
		if grant.Direct {
			checks = append(checks, unread(v.subject(), &v.readers))
		}
		r.pending |= pendingManifest
		if err := m.commit(v, r, checks...); err != nil {
			return err
		}
		m.note(ctx, v.subject(), "grant.allowed", "admits %s%s", grant.Who, describeRights(grant))
		return m.settle(ctx, v)
	})
	return m.show(ctx, v, err)
}

// Deny removes a grant, if it is there. When it returns without an error, the clients that only this
// grant admitted have no I/O in flight, and none follows. It cuts them off even while the pool is away,
// but fails until the manifest has been written.
func (m *Manager) Deny(ctx context.Context, ref, typed string) (api.Volume, error) {
	client, err := parseWho("who", typed)
	if err != nil {
		return api.Volume{}, err
	}
	v, err := m.change(ctx, ref, func(ctx context.Context, v *volume) error {
		r := v.current()
		if _, granted := r.grantTo(client.String()); granted {
			r.dropGrants(func(g api.Grant) bool { return g.Who == client.String() })
			r.pending |= pendingManifest
			if err := m.commit(v, r); err != nil {
				return err
			}
			m.note(ctx, v.subject(), "grant.denied", "no longer admits %s", client)
		}
		// Where the volume's folder is gone, so is the manifest that could bring the grant back.
		if err := m.fenceAndSettle(ctx, v); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	})
	return m.show(ctx, v, err)
}

func isNodeGrant(grant api.Grant) bool { return strings.HasPrefix(grant.Who, api.NodePrefix) }

func describeRights(grant api.Grant) string {
	var text string
	for _, right := range []struct {
		set  bool
		name string
	}{
		{grant.ReadOnly, "read-only"}, {grant.RootSquash, "root squashed"}, {grant.AnyPort, "from any port"},
		{grant.Exclusive, "as the only node"}, {grant.Direct, "past the gateway"},
	} {
		if right.set {
			text += ", " + right.name
		}
	}
	return text
}

// allow puts a grant in r, and returns it as it is kept.
func (r *record) allow(field string, grant api.Grant) (api.Grant, error) {
	client, err := parseWho(field, grant.Who)
	if err != nil {
		return grant, err
	}
	grant.Who = client.String()
	switch {
	case client.iqn != "" && r.Type != pool.Block:
		return grant, invalid(field, "volume %q is a shared folder, whose clients have no IQN; give an address or a network", r.Name)
	case client.node == "" && (grant.Exclusive || grant.Direct):
		return grant, invalid(field, "only a grant to a node can be exclusive or direct, and %s is none; leave those out", grant.Who)
	}
	for _, other := range r.Grants {
		if other.Who != grant.Who && isNodeGrant(other) && client.node != "" && (other.Exclusive || grant.Exclusive) {
			return grant, api.Errorf(api.CodeInUse, "volume %q is published to %s, and can have only one node; unpublish it there first, "+
				"or if that node is dead, give it the out-of-service taint", r.Name, other.Who).At(field)
		}
	}
	if i := slices.IndexFunc(r.Grants, func(g api.Grant) bool { return g.Who == grant.Who }); i >= 0 {
		r.Grants = slices.Replace(slices.Clone(r.Grants), i, i+1, grant)
	} else if len(r.Grants) < maxGrants {
		r.Grants = append(slices.Clip(r.Grants), grant)
	} else {
		return grant, api.Errorf(api.CodeTooLarge, "volume %q has %d grants, which is the limit; grant a network instead", r.Name, maxGrants).At(field)
	}
	// Only nodes say when they have finished formatting, so after anyone else it must not be redone.
	if r.Content == api.ContentFormatting && client.node == "" && !grant.ReadOnly {
		r.Content = api.ContentWritten
	}
	return grant, nil
}

// checkNodeGrant refuses a grant that its node could not use.
func (m *Manager) checkNodeGrant(field string, r *record, p *pool.Pool, grant api.Grant) error {
	name, isNode := strings.CutPrefix(grant.Who, api.NodePrefix)
	if !isNode {
		return nil
	}
	m.mu.RLock()
	node, known := m.nodes[name]
	m.mu.RUnlock()
	switch {
	case !known:
		return nodeNotFound(name).At(field)
	case grant.Direct && p.LustrePath(r.Manifest) == "":
		return api.Errorf(api.CodePrecondition, "volume %q is not a folder on Lustre, so no node can mount it directly; use NFS", r.Name).At(field)
	case r.Type == pool.Block && node.IQN == "":
		return api.Errorf(api.CodePrecondition, "volume %q is a disk, and node %q has no initiator's name; install open-iscsi (Debian) "+
			"or iscsi-initiator-utils (RHEL) there", r.Name, name).At(field)
	}
	return nil
}

package exports

import (
	"net/netip"
	"slices"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/grants"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/server/revocations"
)

// Revocations returns the tracker of pending revocations, which apply to new requests but have not been confirmed yet.
func (p *Publisher) Revocations() *revocations.Tracker { return p.config.Revocations }

// Enforced returns a copy of a volume's record, with the grants that new requests are checked against.
func (p *Publisher) Enforced(v *catalog.Volume) record.Volume {
	// Read the revocations before the record. A revocation is committed to the record before it leaves the tracker, so
	// in this order it shows in at least one of the two.
	pending := p.config.Revocations.Pending(v.ID)
	r := v.Edit()
	r.Grants = pending.Enforced(r.Grants)
	return r
}

// Revoke calls decide with what [Publisher.Enforced] returns. If decide returns a revocation, that becomes pending,
// and new requests are checked against it. Revoke does no I/O, does not need the volume's Lock, and waits for no
// request. Calls for one volume run one at a time.
func (p *Publisher) Revoke(v *catalog.Volume, decide func(record.Volume) (*revocations.Revocation, error)) error {
	state := p.lock(v)
	defer p.unlock(v, state)
	revocation, err := decide(p.Enforced(v))
	if err != nil || revocation == nil {
		return err
	}
	p.config.Revocations.Add(v.ID, *revocation)
	p.applyLocked(v, state)
	return nil
}

// AccessGrants returns a record's grants as the gateways match them.
func (p *Publisher) AccessGrants(r *record.Volume) []access.Grant { return p.AccessGrantsWith(r, nil) }

// AccessGrantsWith is AccessGrants as it would be with another revision of one group.
//
// Of equally specific grants, the first decides. So a client's own grant comes before those to its groups, and those
// that allow less come before those that allow more.
func (p *Publisher) AccessGrantsWith(r *record.Volume, changed *grants.Group) []access.Grant {
	var own, ofGroups []access.Grant
	for _, grant := range r.Grants {
		grant = r.Effective(grant)
		if name, isNode := grants.NodeOf(grant); isNode {
			own = append(own, p.nodeGrants(r, grant, name)...)
		} else if name, isGroup := grants.GroupOf(grant); isGroup {
			group := r.GrantedGroup(name, p.config.Groups)
			if group != nil && changed != nil && changed.Name == name {
				group = changed
			}
			ofGroups = append(ofGroups, groupGrants(r, grant, group)...)
		} else {
			who, _ := api.ParseWho("", grant.Who) // A damaged Who gives a grant that matches nobody.
			own = append(own, accessGrant(grant, who))
		}
	}
	slices.SortStableFunc(ofGroups, func(a, b access.Grant) int { return leniency(a.Rights) - leniency(b.Rights) })
	return append(own, ofGroups...)
}

// leniency orders rights by the right to write, then by root's rights, and then by the source ports.
func leniency(rights access.Rights) (rank int) {
	for _, allows := range []bool{!rights.ReadOnly, !rights.RootSquash, rights.AnyPort} {
		if rank *= 2; allows {
			rank++
		}
	}
	return rank
}

// groupGrants returns a grant for each member of a group, which may be nil, that the volume's protocols can identify.
func groupGrants(r *record.Volume, grant api.Grant, group *grants.Group) (all []access.Grant) {
	if group == nil {
		return nil
	}
	for _, who := range group.Clients {
		if who.IQN == "" || r.Serves(api.ProtocolISCSI) {
			all = append(all, accessGrant(grant, who))
		}
	}
	return all
}

func accessGrant(grant api.Grant, clients api.Who) access.Grant {
	return access.Grant{
		Who: grant.Who, Network: clients.Network, IQN: clients.IQN,
		Rights: access.Rights{ReadOnly: grant.ReadOnly, RootSquash: grant.RootSquash, AnyPort: grant.AnyPort},
	}
}

// nodeGrants returns a hidden grant for each address of a node.
func (p *Publisher) nodeGrants(r *record.Volume, grant api.Grant, name string) (all []access.Grant) {
	node, _ := p.config.Nodes.Lookup(name)
	iqn, err := r.Kind().NodeIQN(r, node)
	if grant.Direct || err != nil {
		return nil
	}
	secret, predatesSecrets := r.NodeSecret(grant.Who)
	for _, address := range node.Addresses {
		hidden := accessGrant(grant, api.Who{Network: netip.PrefixFrom(address, address.BitLen()), IQN: iqn})
		hidden.Hidden, hidden.PathSecret, hidden.TokenOptional = true, secret, predatesSecrets
		all = append(all, hidden)
	}
	return all
}

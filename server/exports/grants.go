package exports

import (
	"net/netip"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/grants"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/server/revocations"
)

// Revocations returns the tracker of the changes that are enforced, but not yet known to hold.
func (p *Publisher) Revocations() *revocations.Tracker { return p.config.Revocations }

// Enforced returns a copy of a volume's record, with the grants that new requests are checked against.
func (p *Publisher) Enforced(v *catalog.Volume) record.Volume {
	// A revocation is committed to the record before it is forgotten, so this order cannot miss one.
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
func (p *Publisher) AccessGrants(r *record.Volume) []access.Grant {
	var all []access.Grant
	for _, grant := range r.Grants {
		if name, isNode := grants.NodeOf(grant); isNode {
			all = append(all, p.nodeGrants(r, grant, name)...)
			continue
		}
		who, _ := api.ParseWho("", grant.Who) // A damaged Who gives a grant that matches nobody.
		all = append(all, accessGrant(grant, who))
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

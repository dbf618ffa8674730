package volumes

import (
	"context"
	"net/netip"
	"slices"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/server/nodes"
	"stowage.dev/stowage/server/paging"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/server/scope"
)

// host is a machine, as far as it has been described. Either field may be empty.
type host struct {
	addresses []netip.Addr
	iqn       string
}

// Access returns a page of the volumes that one host may access now, each with the grant that decides its rights. It
// reads only memory.
func (s *Service) Access(ctx context.Context, filter api.AccessFilter) (api.Page[api.Access], error) {
	asked, err := s.lists.parseHost(scope.Of(ctx), filter.Client)
	if err != nil {
		return api.Page[api.Access]{}, err
	}
	var reached []api.Access
	for _, v := range s.Catalog.Live() {
		r := s.Exports.Enforced(v)
		if !scope.Of(ctx).Covers(r.Labels) {
			continue
		}
		grant, admitted := s.lists.decidingGrant(&r, asked)
		if who, shown := scope.Of(ctx).ShownWho(grant.Who); admitted && shown {
			grant.Who = who
			reached = append(reached, api.Access{
				VolumeID: v.ID.String(), VolumeName: r.Name, Protocols: slices.Clone(r.Protocols),
				Grant: r.Effective(grant),
			})
		}
	}
	name := func(a api.Access) string { return a.VolumeName }
	return paging.Of(reached, filter.Paging, name, func(a api.Access) api.Access { return a })
}

func (l *accessLists) parseHost(caller scope.Scope, typed string) (asked host, err error) {
	words := api.SplitClients(typed)
	if len(words) == 0 {
		return asked, report.Invalid("client", "no host is named; give its address, its IQN, both, or node:NAME")
	}
	for _, word := range words {
		switch who, err := api.ParseWho("client", caller.StoredWho(word)); {
		case err != nil:
			return asked, err
		case who.Node != "" && len(words) == 1:
			node, known := l.nodes.Lookup(who.Node)
			if !known {
				return asked, nodes.NotFound(who.Node).At("client")
			}
			return host{node.Addresses, node.IQN}, nil
		case who.IQN != "" && asked.iqn == "":
			asked.iqn = who.IQN
		case who.Network.IsSingleIP() && asked.addresses == nil:
			asked.addresses = []netip.Addr{who.Network.Addr()}
		default:
			return asked, report.Invalid("client",
				"%.100q is not one host; give its address, its IQN, both, or node:NAME", typed)
		}
	}
	return asked, nil
}

func (l *accessLists) decidingGrant(r *record.Volume, asked host) (api.Grant, bool) {
	for _, node := range r.Nodes {
		grant, granted := r.Grants.To(api.NodePrefix + node.Name)
		hasAddress := func(address netip.Addr) bool { return slices.Contains(node.Addresses, address) }
		switch {
		case !granted || !slices.ContainsFunc(asked.addresses, hasAddress):
		case grant.Direct:
			return grant, true
		case asked.iqn == "": // The host is this node, whose IQN is known.
			asked.iqn = node.IQN
		}
	}
	all := l.exports.AccessGrants(r)
	for _, address := range asked.addresses {
		if decides, admitted := access.Decide(all, netip.PrefixFrom(address, address.BitLen()), asked.iqn); admitted {
			return r.Grants.To(decides.Who)
		}
	}
	decides, _ := access.Decide(all, netip.Prefix{}, asked.iqn)
	return r.Grants.To(decides.Who)
}

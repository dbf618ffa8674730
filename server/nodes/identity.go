package nodes

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/server/scope"
	"stowage.dev/stowage/store/inventory"
)

const (
	maxNodes     = 10_000
	maxAddresses = 16 // Of one node.
)

// Identity is how the gateways recognise a node. A volume's manifest stores the identities of the nodes that it is
// granted to, so that the pool alone is enough to restore their access.
type Identity struct {
	Name      string       `json:"name"`
	IQN       string       `json:"iqn,omitempty"`
	Addresses []netip.Addr `json:"addresses"`
	// RegisteredAt tells which of two identities of a node is the later. Equal ignores it.
	RegisteredAt time.Time `json:"registered_at,omitzero"`
}

func identityOf(node inventory.Node) Identity {
	return Identity{Name: node.Name, IQN: node.IQN, Addresses: node.Addresses, RegisteredAt: node.RegisteredAt}
}

// Equal reports whether two identities are the same.
func (i Identity) Equal(other Identity) bool {
	return i.Name == other.Name && i.IQN == other.IQN && slices.Equal(i.Addresses, other.Addresses)
}

func (i Identity) addressStrings() []string {
	texts := make([]string, len(i.Addresses))
	for n, address := range i.Addresses {
		texts[n] = address.String()
	}
	return texts
}

// clean validates a registration, and returns it in canonical form.
func clean(name string, request api.RegisterNode) (node inventory.Node, err error) {
	if node.Name, err = api.CleanNodeName("node", name); err != nil {
		return node, err
	}
	if request.IQN != "" {
		if node.IQN, err = api.CleanIQN("iqn", request.IQN); err != nil {
			return node, err
		}
	}
	if count := len(request.Addresses); count == 0 || count > maxAddresses {
		return node, report.Invalid("addresses",
			"node %q gave %d addresses; give 1 to %d", node.Name, count, maxAddresses)
	}
	for _, typed := range request.Addresses {
		address, ok := api.ParseHostAddress(typed)
		if !ok {
			return node, report.Invalid("addresses",
				"node %q: %.70q is not the address of one machine; write it like 192.0.2.11", node.Name, typed)
		}
		node.Addresses = append(node.Addresses, address)
	}
	slices.SortFunc(node.Addresses, netip.Addr.Compare)
	node.Addresses = slices.Compact(node.Addresses)
	return node, nil
}

// checkDistinct refuses a node that a gateway could not tell from one of the others.
func checkDistinct(caller scope.Scope, others map[string]inventory.Node, node inventory.Node) error {
	if _, known := others[node.Name]; !known && len(others) >= maxNodes {
		return api.Errorf(api.CodeTooLarge,
			"node %q: the appliance knows %d nodes, which is its limit; remove those that are gone", node.Name,
			maxNodes)
	}
	for _, other := range others {
		if other.Name == node.Name {
			continue
		}
		if node.IQN != "" && other.IQN == node.IQN {
			return api.Errorf(api.CodeAlreadyExists, "node %q has the IQN %s, and so has %s; give one of them a "+
				"new name in /etc/iscsi/initiatorname.iscsi, or remove the node that is gone",
				node.Name, node.IQN, titleFor(caller, other)).At("iqn")
		}
		for _, address := range node.Addresses {
			if slices.Contains(other.Addresses, address) {
				return api.Errorf(api.CodeAlreadyExists, "node %q has the address %s, and so has %s; each node "+
					"needs one of its own, so remove the node that is gone, or avoid NAT on the way",
					node.Name, address, titleFor(caller, other)).At("addresses")
			}
		}
	}
	return nil
}

// titleFor names a node in an error, if the caller may know its name.
func titleFor(caller scope.Scope, node inventory.Node) string {
	if name, shown := caller.ShownNode(node.Name); shown {
		return fmt.Sprintf("node %q", name)
	}
	return scope.OtherNode
}

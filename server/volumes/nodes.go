package volumes

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store/inventory"
)

func nodeNotFound(name string) *api.Error {
	return api.Errorf(api.CodeNodeNotFound, "node %q has not registered; check that the CSI plugin runs there and reaches this appliance", name)
}

func nodeSubject(name string) subject { return subject{title: fmt.Sprintf("node %q", name)} }

// Nodes returns a page of the registered nodes.
func (m *Manager) Nodes(_ context.Context, paging api.Paging) (api.Page[api.Node], error) {
	m.mu.RLock()
	nodes := slices.Collect(maps.Values(m.nodes))
	m.mu.RUnlock()
	return pageOf(nodes, paging, func(node inventory.Node) string { return node.Name }, viewNode)
}

func viewNode(node inventory.Node) api.Node {
	view := api.Node{Name: node.Name, IQN: node.IQN, Addresses: []string{}, RegisteredAt: node.RegisteredAt}
	for _, address := range node.Addresses {
		view.Addresses = append(view.Addresses, address.String())
	}
	return view
}

// RegisterNode records a node, and moves its grants to its addresses. It refuses an IQN or an address that
// another node has. If nothing has changed, nothing is written.
func (m *Manager) RegisterNode(ctx context.Context, name string, request api.RegisterNode) (api.Node, error) {
	node, err := cleanNode(name, request)
	if err != nil {
		return api.Node{}, err
	}
	m.mu.RLock()
	old, known := m.nodes[node.Name]
	m.mu.RUnlock()
	if known && sameNode(copyOfNode(old), copyOfNode(node)) {
		return viewNode(old), nil
	}
	about := nodeSubject(node.Name)
	node.RegisteredAt = m.now()
	if err := m.commitNode(node); err != nil {
		return api.Node{}, m.explain(ctx, about, err)
	}
	m.note(ctx, about, "node.registered", "has the addresses %v and the IQN %q", node.Addresses, node.IQN)

	m.mu.Lock()
	granted := m.grantedToLocked(node.Name)
	for _, v := range granted {
		v.site.unsettled.put(v, true)
	}
	m.mu.Unlock()
	m.publishAll(granted)
	// No pool may keep a node from registering, so what fails here is left to the tenders.
	ctx, cancel := context.WithTimeout(ctx, m.config.timing.fence)
	defer cancel()
	for _, v := range granted {
		if ctx.Err() == nil {
			_ = m.run(ctx, v.turn, v.subject(), func(ctx context.Context) error { return m.settle(ctx, v) })
		}
	}
	return viewNode(node), nil
}

func cleanNode(name string, request api.RegisterNode) (node inventory.Node, err error) {
	if node.Name, err = cleanNodeName("node", name); err != nil {
		return node, err
	}
	if request.IQN != "" {
		if node.IQN, err = cleanIQN("iqn", request.IQN); err != nil {
			return node, err
		}
	}
	if count := len(request.Addresses); count == 0 || count > maxNodeAddresses {
		return node, invalid("addresses", "node %q gave %d addresses; give 1 to %d", node.Name, count, maxNodeAddresses)
	}
	for _, typed := range request.Addresses {
		address, ok := parseAddress(fold(typed))
		if !ok {
			return node, invalid("addresses", "node %q: %.70q is not the address of one machine; write it like 192.0.2.11", node.Name, typed)
		}
		node.Addresses = append(node.Addresses, address)
	}
	slices.SortFunc(node.Addresses, netip.Addr.Compare)
	node.Addresses = slices.Compact(node.Addresses)
	return node, nil
}

func (m *Manager) commitNode(node inventory.Node) error {
	m.writing.Lock()
	defer m.writing.Unlock()
	if err := m.check(func() error { return checkNode(m.nodes, node) }); err != nil {
		return err
	}
	if err := m.write(m.config.Inventory.Save, inventory.Records{Nodes: []inventory.Node{node}}); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.nodes[node.Name] = node
	return nil
}

// checkNode refuses a node that a gateway could not tell from one of the others.
func checkNode(others map[string]inventory.Node, node inventory.Node) error {
	if _, known := others[node.Name]; !known && len(others) >= maxNodes {
		return api.Errorf(api.CodeTooLarge, "node %q: the appliance knows %d nodes, which is its limit; remove those that are gone", node.Name, maxNodes)
	}
	for _, other := range others {
		if other.Name == node.Name {
			continue
		}
		if node.IQN != "" && other.IQN == node.IQN {
			return api.Errorf(api.CodeAlreadyExists, "node %q has the IQN %s, and so has node %q; give one of them a new name in "+
				"/etc/iscsi/initiatorname.iscsi, or remove the node that is gone", node.Name, node.IQN, other.Name).At("iqn")
		}
		for _, address := range node.Addresses {
			if slices.Contains(other.Addresses, address) {
				return api.Errorf(api.CodeAlreadyExists, "node %q has the address %s, and so has node %q; each node needs one of its own, "+
					"so remove the node that is gone, or avoid NAT on the way", node.Name, address, other.Name).At("addresses")
			}
		}
	}
	return nil
}

// RemoveNode forgets a node, which frees its IQN and addresses. It refuses one that holds a grant.
func (m *Manager) RemoveNode(ctx context.Context, typed string) error {
	name, err := cleanNodeName("node", typed)
	if err != nil {
		return err
	}
	m.writing.Lock()
	defer m.writing.Unlock()
	err = m.check(func() error {
		if _, known := m.nodes[name]; !known {
			return nodeNotFound(name)
		}
		if granted := m.grantedToLocked(name); len(granted) > 0 {
			return api.Errorf(api.CodeInUse, "node %q is granted %s; unpublish those, or deny %s%s",
				name, someOf(namesOf(granted)), api.NodePrefix, name)
		}
		return nil
	})
	if err == nil {
		err = m.write(m.config.Inventory.Delete, inventory.Records{Nodes: []inventory.Node{{Name: name}}})
	}
	if err != nil {
		return m.explain(ctx, nodeSubject(name), err)
	}
	m.mu.Lock()
	delete(m.nodes, name)
	m.mu.Unlock()
	m.note(ctx, nodeSubject(name), "node.removed", "was removed")
	return nil
}

func namesOf(volumes []*volume) []string {
	names := make([]string, len(volumes))
	for i, v := range volumes {
		names[i] = v.record.Load().Name
	}
	return names
}

func (m *Manager) grantedToLocked(node string) []*volume {
	var granted []*volume
	for _, v := range m.volumes {
		if slices.ContainsFunc(v.record.Load().Nodes, func(n grantedNode) bool { return n.Name == node }) {
			granted = append(granted, v)
		}
	}
	return granted
}

// grantedNodesLocked returns the nodes that r grants, as they now are.
func (m *Manager) grantedNodesLocked(r *record) (nodes []grantedNode, err error) {
	for _, grant := range r.Grants {
		name, isNode := strings.CutPrefix(grant.Who, api.NodePrefix)
		if node, known := m.nodes[name]; isNode && known {
			nodes = append(nodes, copyOfNode(node))
		} else if isNode {
			err = nodeNotFound(name)
		}
	}
	return nodes, err
}

func copyOfNode(node inventory.Node) grantedNode {
	return grantedNode{Name: node.Name, IQN: node.IQN, Addresses: node.Addresses}
}

func sameNode(a, b grantedNode) bool {
	return a.Name == b.Name && a.IQN == b.IQN && slices.Equal(a.Addresses, b.Addresses)
}

func sameNodes(a, b []grantedNode) bool { return slices.EqualFunc(a, b, sameNode) }

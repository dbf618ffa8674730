// Package nodes owns the registry of Kubernetes nodes: the initiator name and the addresses that each has reported.
// A grant to a node applies to the IQN and the addresses that the node has registered, so no two nodes may share an IQN
// or an address.
package nodes

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/paging"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/server/scope"
	"stowage.dev/stowage/store/inventory"
)

// Volumes is what the registry needs from the volumes that are granted to nodes.
type Volumes interface {
	// NodeChanged makes the node's grants follow its new IQN and addresses.
	NodeChanged(ctx context.Context, node string)
	// WithGrantsFrozen calls do with the names of the volumes granted to node. No grant changes until do returns.
	WithGrantsFrozen(node string, do func(granted []string) error) error
}

// Config is what a Registry works with.
type Config struct {
	Inventory inventory.Writer
	Volumes   Volumes
	Report    *report.Reporter
	Now       func() time.Time
}

// Registry holds the registered nodes. It is safe for concurrent use.
type Registry struct {
	config Config

	changeMu sync.Mutex // Held from a change's checks until memory agrees with the inventory. Take it before mu.

	mu    sync.RWMutex // Guards nodes. No I/O is done under it.
	nodes map[string]inventory.Node
}

// NewRegistry returns a registry of the nodes that the inventory holds.
func NewRegistry(config Config, rows []inventory.Node) *Registry {
	r := &Registry{config: config, nodes: map[string]inventory.Node{}}
	r.put(rows...)
	return r
}

// NotFound returns the error for a node that has not registered.
func NotFound(name string) *api.Error {
	return api.Errorf(api.CodeNodeNotFound,
		"node %q has not registered; check that the CSI plugin runs there and reaches this appliance", name)
}

func subject(name string) report.Subject { return report.Subject{Title: fmt.Sprintf("node %q", name)} }

// Lookup returns what a node has registered.
func (r *Registry) Lookup(name string) (Identity, bool) {
	node, known := r.row(name)
	return identityOf(node), known
}

func (r *Registry) row(name string) (inventory.Node, bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	node, known := r.nodes[name]
	return node, known
}

// List returns a page of the registered nodes.
func (r *Registry) List(ctx context.Context, page api.Paging) (api.Page[api.Node], error) {
	r.mu.RLock()
	nodes := slices.Collect(maps.Values(r.nodes))
	r.mu.RUnlock()
	var seen []api.Node
	for _, node := range nodes {
		if _, shown := scope.Of(ctx).ShownNode(node.Name); shown {
			seen = append(seen, view(ctx, node))
		}
	}
	return paging.Of(seen, page, func(node api.Node) string { return node.Name },
		func(node api.Node) api.Node { return node })
}

func view(ctx context.Context, node inventory.Node) api.Node {
	name, _ := scope.Of(ctx).ShownNode(node.Name)
	return api.Node{
		Name: name, IQN: node.IQN, Addresses: identityOf(node).addressStrings(), RegisteredAt: node.RegisteredAt,
	}
}

// Register records a node, and moves its grants to its addresses. It refuses an IQN or an address that another node
// has. If nothing has changed, nothing is written.
func (r *Registry) Register(ctx context.Context, name string, request api.RegisterNode) (api.Node, error) {
	node, err := clean(scope.Of(ctx).StoredNode(name), request)
	if err != nil {
		return api.Node{}, err
	}
	if old, known := r.row(node.Name); known && identityOf(old).Equal(identityOf(node)) {
		return view(ctx, old), nil
	}
	about := subject(node.Name)
	node.RegisteredAt = r.config.Now()
	if err := r.save(scope.Of(ctx), node); err != nil {
		return api.Node{}, r.config.Report.Explain(ctx, about, err)
	}
	r.config.Report.Info(ctx, about, "node.registered", "has the addresses %v and the IQN %q", node.Addresses, node.IQN)
	r.config.Volumes.NodeChanged(ctx, node.Name)
	return view(ctx, node), nil
}

func (r *Registry) save(caller scope.Scope, node inventory.Node) error {
	r.changeMu.Lock()
	defer r.changeMu.Unlock()
	if err := checkDistinct(caller, r.nodes, node); err != nil { // The map changes only under changeMu.
		return err
	}
	if err := r.config.Inventory.Save(inventory.Records{Nodes: []inventory.Node{node}}); err != nil {
		return report.FromInventory(err)
	}
	r.put(node)
	return nil
}

func (r *Registry) put(nodes ...inventory.Node) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, node := range nodes {
		r.nodes[node.Name] = node
	}
}

// Remove forgets a node, which frees its IQN and addresses. It refuses a node that has a grant.
func (r *Registry) Remove(ctx context.Context, typed string) error {
	name, err := api.CleanNodeName("node", scope.Of(ctx).StoredNode(typed))
	if err != nil {
		return err
	}
	err = r.config.Volumes.WithGrantsFrozen(name, func(granted []string) error { return r.remove(ctx, name, granted) })
	if err != nil {
		return r.config.Report.Explain(ctx, subject(name), err)
	}
	r.config.Report.Info(ctx, subject(name), "node.removed", "was removed")
	return nil
}

func (r *Registry) remove(ctx context.Context, name string, granted []string) error {
	r.changeMu.Lock()
	defer r.changeMu.Unlock()
	if _, known := r.row(name); !known {
		return NotFound(name)
	}
	if len(granted) > 0 && scope.Of(ctx).IsSet() { // An administrator may have granted it the volumes of others.
		return api.Errorf(api.CodeInUse, "node %q still has grants; unpublish its volumes first", name)
	} else if len(granted) > 0 {
		return api.Errorf(api.CodeInUse, "node %q is granted %s; unpublish those, or deny %s%s",
			name, report.FirstFew(granted), api.NodePrefix, name)
	}
	if err := r.config.Inventory.Delete(inventory.Records{Nodes: []inventory.Node{{Name: name}}}); err != nil {
		return report.FromInventory(err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.nodes, name)
	return nil
}

package nodes

import (
	"cmp"
	"maps"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/scope"
	"stowage.dev/stowage/store/inventory"
)

// Import collects nodes that were found in manifests, to register them in the same transaction as their volumes.
type Import struct {
	now   time.Time
	known map[string]inventory.Node // The registered nodes and the added ones.
	added []inventory.Node
}

// Import calls collect, which must save [Import.Rows] to the inventory. If collect succeeds, the added nodes are
// registered. No other node registers meanwhile.
func (r *Registry) Import(collect func(*Import) error) error {
	r.changeMu.Lock()
	defer r.changeMu.Unlock()
	found := &Import{now: r.config.Now(), known: maps.Clone(r.nodes)}
	if err := collect(found); err != nil {
		return err
	}
	r.put(found.added...)
	return nil
}

// Add validates an identity as a registration would be validated, and adds it unless its name is known.
func (i *Import) Add(saved Identity) error {
	if _, known := i.known[saved.Name]; known {
		return nil
	}
	return i.put(saved)
}

// Update is Add, except that it also replaces a known identity with one that was registered later.
func (i *Import) Update(saved Identity) error {
	if node, known := i.known[saved.Name]; known && !saved.RegisteredAt.After(node.RegisteredAt) {
		return nil
	}
	return i.put(saved)
}

func (i *Import) put(saved Identity) error {
	node, err := clean(saved.Name, api.RegisterNode{IQN: saved.IQN, Addresses: saved.addressStrings()})
	if err != nil {
		return err
	}
	if err := checkDistinct(scope.Scope{}, i.known, node); err != nil {
		return err
	}
	node.RegisteredAt = cmp.Or(saved.RegisteredAt, i.now)
	i.known[node.Name], i.added = node, append(i.added, node)
	return nil
}

// Rows returns the inventory rows of the added nodes.
func (i *Import) Rows() []inventory.Node { return i.added }

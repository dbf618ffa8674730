package catalog

import (
	"slices"

	"stowage.dev/stowage/server/grants"
	"stowage.dev/stowage/server/nodes"
	"stowage.dev/stowage/server/record"
)

// GrantedTo returns the volumes that are granted to a node.
func (c *Catalog) GrantedTo(node string) []*Volume {
	c.mu.RLock()
	defer c.mu.RUnlock()
	var granted []*Volume
	for _, v := range c.volumes {
		if slices.ContainsFunc(v.Record().Nodes, func(n nodes.Identity) bool { return n.Name == node }) {
			granted = append(granted, v)
		}
	}
	return granted
}

// WithGrantsFrozen calls do with the names of the volumes that are granted to node, under the commit lock.
func (c *Catalog) WithGrantsFrozen(node string, do func(granted []string) error) error {
	c.commitMu.Lock()
	defer c.commitMu.Unlock()
	return do(Names(c.GrantedTo(node)))
}

// HasOutdatedNodes reports whether a node that r's grants name has registered again with another IQN or other
// addresses.
func (c *Catalog) HasOutdatedNodes(r *record.Volume) bool {
	current, _ := c.grantedNodes(r)
	return !slices.EqualFunc(current, r.Nodes, nodes.Identity.Equal)
}

// updateNodes stores in r the identity of each node that r's grants name. It refuses a node that is not registered.
func (c *Catalog) updateNodes(r *record.Volume) error {
	current, err := c.grantedNodes(r)
	if !slices.EqualFunc(current, r.Nodes, nodes.Identity.Equal) {
		r.Nodes = current
		r.Pending |= record.PendingManifest
	}
	return err
}

func (c *Catalog) grantedNodes(r *record.Volume) (granted []nodes.Identity, err error) {
	for _, grant := range r.Grants {
		name, isNode := grants.NodeOf(grant)
		if !isNode {
			continue
		}
		if node, known := c.config.Nodes.Lookup(name); known {
			granted = append(granted, node)
		} else {
			err = nodes.NotFound(name)
		}
	}
	return granted, err
}

package api

import "time"

// Node is a Kubernetes node whose CSI plugin has registered. A grant to it follows its addresses.
type Node struct {
	Name         string    `json:"name"`
	IQN          string    `json:"iqn,omitempty"`
	Addresses    []string  `json:"addresses" nullable:"false"`
	RegisteredAt time.Time `json:"registered_at" doc:"When its IQN or addresses last changed."`
}

// RegisterNode records a node, or what has changed about it.
type RegisterNode struct {
	IQN string `json:"iqn,omitempty" maxLength:"223"`
	// Addresses serves a storage network, and a cluster that rewrites source addresses.
	Addresses []string `json:"addresses,omitempty" maxItems:"16" doc:"Where its storage traffic comes from; the address of this call if left out."`
}

// SetContent moves a block volume's Content forward. The reply holds the content that now stands:
// a volume with data in its image becomes written, whatever was asked.
type SetContent struct {
	Content Content `json:"content" enum:"formatting,written"`
}

package api

import "time"

// Node is a Kubernetes node whose CSI plugin has registered. A grant to a node applies to its current addresses.
type Node struct {
	Name         string    `json:"name"`
	IQN          string    `json:"iqn,omitempty"`
	Addresses    []string  `json:"addresses" nullable:"false"`
	RegisteredAt time.Time `json:"registered_at" doc:"When its IQN or addresses last changed."`
}

// RegisterNode is the request to register a node or to update its registration.
type RegisterNode struct {
	IQN string `json:"iqn,omitempty" maxLength:"223"`
	// Addresses is needed when the node uses a separate storage network, or the cluster rewrites source addresses.
	// They are the source addresses of the node's storage traffic.
	Addresses []string `json:"addresses,omitempty" maxItems:"16" doc:"Source addresses. Default: the caller's."`
}

// SetContent is the request to advance a block volume's Content. The reply holds the resulting value, which is
// "written" whenever the image holds data, whatever was requested.
type SetContent struct {
	Content Content `json:"content" enum:"formatting,written"`
}

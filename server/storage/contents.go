package storage

import (
	"context"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/pools"
)

// poolContents is the [pools.Contents]: it answers the pools' questions from the packages above them.
type poolContents struct{ *Storage }

func (c poolContents) WithPathUnshared(name, path string, do func() error) error {
	return c.Catalog.WithPathUnshared(name, path, do)
}

func (c poolContents) Forget(p *pools.Pool, remove func(pools.Holdings) error) ([]string, error) {
	forgotten, err := c.Catalog.ForgetPool(p, remove)
	c.Reconciler.Republish(forgotten) // That withdraws them.
	return catalog.Names(forgotten), err
}

func (c poolContents) RefreshSpace(ctx context.Context, all ...*pools.Pool) {
	c.Space.Refresh(ctx, all...)
}

func (c poolContents) Describe(p *pools.Pool, view *api.Pool) {
	view.Volumes, view.Space = c.Catalog.CountLiveOn(p), c.Space.View(p)
	if onDisk, _ := p.LastOpened(); onDisk != nil {
		view.Warnings = append(view.Warnings, c.Catalog.InfoOf(p, onDisk).Warnings()...)
	}
	for _, mismatch := range c.Recovery.Mismatches(p) {
		view.Warnings = append(view.Warnings, "it "+mismatch)
	}
}

// nodeVolumes is the [nodes.Volumes].
type nodeVolumes struct {
	*Storage
	timeout time.Duration
}

func (n nodeVolumes) NodeChanged(ctx context.Context, node string) {
	ctx, cancel := context.WithTimeout(ctx, n.timeout)
	defer cancel()
	n.Volumes.FollowNode(ctx, node)
}

func (n nodeVolumes) WithGrantsFrozen(node string, do func(granted []string) error) error {
	return n.Catalog.WithGrantsFrozen(node, do)
}

package exports

import (
	"context"
	"slices"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/store/pool"
)

// Suspend is [Publisher.Hold] for a change that takes long: it also publishes the volume as unavailable, so that SMB
// clients stay away too. The caller publishes the volume after resume.
func (p *Publisher) Suspend(ctx context.Context, v *catalog.Volume, action string) (resume func(), err error) {
	release, err := p.Hold(ctx, v, action)
	if err != nil {
		return nil, err
	}
	setReason := func(reason string) {
		state := p.lock(v)
		defer p.unlock(v, state)
		state.suspended = reason
	}
	resume = func() {
		setReason("")
		release()
	}
	setReason("it is being " + action)
	if err := p.Publish(ctx, v); err != nil {
		resume()
		return nil, err
	}
	return resume, nil
}

// HandOver calls move while no client attaches to a volume or detaches from it. If move returns the volume in another
// pool, the attachments go on there. The caller keeps both pools open, and publishes the volume afterwards.
func (p *Publisher) HandOver(v *catalog.Volume, move func() (*catalog.Volume, *pool.Pool)) {
	state := p.lock(v)
	b := state.backing
	state.handingOver = true
	state.mu.Unlock() // The state stays in use, so it is not dropped.
	if b != nil {
		b.home.Lock()
		defer b.home.Unlock()
	}
	moved, onDisk := move()

	state.mu.Lock()
	defer p.unlock(v, state)
	state.handingOver = false
	if moved == nil || b == nil || b.users.Load() == 0 { // An unused backing is replaced by the next publication.
		return
	}
	for range b.users.Load() {
		b.usage.Opened(moved)
		moved.Pool.Retain()
		v.Pool.Release()
	}
	b.volume, b.onDisk = moved, onDisk
}

// RequireUnused says why [Publisher.Hold] would refuse a volume now, or returns nil. It disturbs no client.
func (p *Publisher) RequireUnused(ctx context.Context, v *catalog.Volume) error {
	if node := v.Record().Grants.DirectNode(); node != "" {
		return api.Errorf(api.CodeInUse, "%s mounts it directly", node)
	}
	published := p.config.Access.ByID(v.ID)
	if published == nil {
		return nil
	}
	connections, err := published.Connections(ctx)
	if connections = slices.DeleteFunc(connections, func(c access.Connection) bool { return c.Lapsed }); err != nil {
		return api.Errorf(api.CodeUnavailable, "its connections cannot be listed: %v", err)
	} else if len(connections) > 0 {
		return api.Errorf(api.CodeInUse, "%v", &access.ConnectedError{Connections: connections})
	}
	return nil
}

package access

import (
	"context"
	"slices"
	"time"
)

// Connection describes one client's use of one volume.
type Connection struct {
	Volume   *Volume
	Client   Client
	ReadOnly bool
	Lapsed   bool // See [Attachment.SetLapsed].
	Since    time.Time
	Totals   Totals
}

// Connections lists the clients of all volumes, in no order.
func (t *Table) Connections(ctx context.Context) ([]Connection, error) {
	connections, err := t.followedConnections(ctx)
	if err != nil {
		return nil, err
	}
	t.mu.RLock()
	defer t.mu.RUnlock()
	return appendConnections(connections, t.attached), nil
}

// Connections lists the volume's clients, in no order.
func (v *Volume) Connections(ctx context.Context) ([]Connection, error) {
	followed, err := v.followedConnections(ctx)
	if err != nil {
		return nil, err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	return append(v.connectionsLocked(), followed...), nil
}

func (v *Volume) connectionsLocked() []Connection { return appendConnections(nil, v.attachments) }

func appendConnections(connections []Connection, attachments map[*Attachment]struct{}) []Connection {
	for a := range attachments {
		if pass := a.pass.Load(); pass != nil {
			connections = append(connections, Connection{
				Volume: a.Volume, Client: a.Client, ReadOnly: pass.ReadOnly, Since: a.since,
				Totals: a.counters.totals(),
				Lapsed: a.lapsed.Load(),
			})
		}
	}
	return connections
}

func (t *Table) followedConnections(ctx context.Context) ([]Connection, error) {
	var connections []Connection
	for _, follower := range t.currentFollowers() {
		some, err := follower.Connections(ctx)
		if err != nil {
			return nil, err
		}
		connections = append(connections, some...)
	}
	return connections, nil
}

func (v *Volume) followedConnections(ctx context.Context) ([]Connection, error) {
	if !v.Export().Serves(SMB) {
		return nil, nil
	}
	connections, err := v.table.followedConnections(ctx)
	return slices.DeleteFunc(connections, func(c Connection) bool { return c.Volume != v }), err
}

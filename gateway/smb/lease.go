package smb

import (
	"context"
	"io"
	"net/netip"
	"sync"

	"stowage.dev/stowage/store"
)

// leaseSet holds the ownership leases of the pools whose volumes are served over SMB. It is safe for concurrent use.
type leaseSet struct {
	mu       sync.RWMutex // Guards the rest.
	byVolume map[store.ID]*store.Lease
	volumes  map[*store.Lease]int // How many volumes have each lease.
}

func newLeaseSet() *leaseSet {
	return &leaseSet{byVolume: map[store.ID]*store.Lease{}, volumes: map[*store.Lease]int{}}
}

// set records the lease of a volume's pool. A nil lease removes the volume.
func (l *leaseSet) set(volume store.ID, lease *store.Lease) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if old := l.byVolume[volume]; old != nil {
		delete(l.byVolume, volume)
		if l.volumes[old]--; l.volumes[old] == 0 {
			delete(l.volumes, old)
		}
	}
	if lease != nil {
		l.byVolume[volume] = lease
		l.volumes[lease]++
	}
}

func (l *leaseSet) get(volume store.ID) *store.Lease {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.byVolume[volume]
}

func (l *leaseSet) allValid() bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for lease := range l.volumes {
		if !lease.Valid() {
			return false
		}
	}
	return true
}

// leasedWriter passes a client's requests on to smbd only while the appliance is known to own every pool that the
// client is using. Samba knows nothing of leases, so this is where its writes stop before another appliance may
// take a pool over.
type leasedWriter struct {
	gateway *Gateway
	alias   netip.Addr
	smbd    io.Writer
}

func (w leasedWriter) Write(request []byte) (int, error) {
	if !w.gateway.leases.allValid() {
		if err := w.gateway.holdLeases(w.alias); err != nil {
			return 0, err
		}
	}
	return w.smbd.Write(request)
}

// holdLeases renews the expired leases of the volumes that a client is connected to. It waits while such a pool
// hangs, and fails if one has been lost.
func (g *Gateway) holdLeases(alias netip.Addr) error {
	logs, err := g.connectLogs(func(log connectLog) bool { return log.alias == alias })
	if err != nil {
		return err
	}
	for _, log := range logs {
		if lease := g.leases.get(log.volume); len(log.tokens) > 0 && !lease.Valid() {
			if err := hold(g.ctx, lease); err != nil {
				return err
			}
		}
	}
	return nil
}

// hold is [store.Lease.Hold], but returns when ctx ends.
func hold(ctx context.Context, lease *store.Lease) error {
	held := make(chan error, 1)
	go func() { held <- lease.Hold() }()
	select {
	case err := <-held:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

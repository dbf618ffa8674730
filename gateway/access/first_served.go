package access

import (
	"context"
	"sync"
)

// FirstServed returns a channel that is closed once the table has a volume with this protocol.
func (t *Table) FirstServed(protocol Protocol) <-chan struct{} {
	served := make(chan struct{})
	watcher := &protocolWatcher{protocol: protocol, found: sync.OnceFunc(func() { close(served) })}
	t.AddFollower(watcher)
	for _, volume := range t.Volumes() {
		watcher.check(volume)
	}
	return served
}

// protocolWatcher is a [Follower] without clients.
type protocolWatcher struct {
	protocol Protocol
	found    func()
}

func (w *protocolWatcher) check(volume *Volume) {
	if volume.Export().Serves(w.protocol) {
		w.found()
	}
}

func (w *protocolWatcher) Follow(_ context.Context, volume *Volume) error {
	w.check(volume)
	return nil
}

func (*protocolWatcher) FollowSnapshots(*Volume) {}

func (*protocolWatcher) Connections(context.Context) ([]Connection, error) { return nil, nil }

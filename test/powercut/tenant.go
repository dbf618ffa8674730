package powercut

import (
	"context"
	"fmt"
	"math/rand/v2"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/api/client"
)

const maxBatchWrites, maxBatchWriteSectors = 8, 64

// connection is a client's connection to a volume, over one protocol.
type connection interface {
	// change makes one random change through [tenant.do].
	change(*tenant) error
	// read fills in what the protocol shows.
	read(*observation) error
	// readAfterCut is read for a client that has stayed up across a cut. It first finds out, as such a client would,
	// whether the appliance reports that unstable writes may be lost.
	readAfterCut(*tenant, *observation) error
	detach()
}

// settings is what the API shows of a tenant, apart from its copies.
type settings struct {
	sizeBytes        int64
	label            string
	granted, deleted bool
	hasToken         bool
}

type reservation struct{ key, holder uint64 }

// copyState is the expected state of a snapshot, a clone or a new empty volume.
type copyState struct {
	name    string // Empty if there is none.
	data    content
	ready   bool // The API has reported it ready. Until then, a cut may leave it failed.
	deleted bool
}

// state is everything that the appliance has acknowledged to a tenant.
type state struct {
	settings
	placement
	reservation     reservation
	data            content
	snapshot, clone copyState
}

// tenant is the only user of one volume, and of one snapshot and one clone of it. It makes one call, or one batch of
// writes, at a time. After a cut its state must therefore be the one from before that call or the one after it.
type tenant struct {
	ctx      context.Context
	api      *client.Client
	pools    map[string]string // Their paths, by name.
	protocol api.Protocol
	cache    api.CacheMode // Empty for a file volume.
	volume   api.Volume
	random   *rand.Rand
	counter  int
	move     api.Job // The last move that was started.

	connection connection // Nil while it is not connected.
	node       node
	verifier   uint64 // The last NFS write verifier that the tenant has seen.

	state    state
	inFlight *state // The state that the call in flight would lead to.
	lastCall string
	counts   counts
}

// counts records what a run has covered.
type counts struct {
	acknowledged, interrupted    map[string]int // By the kind of call.
	droppedSectors               int            // Sectors whose last write was not yet stable, and was lost.
	faults                       int            // Cuts after which the appliance faulted the tenant.
	completeCopies, failedCopies int
}

func pick[T any](t *tenant, from []T) T { return from[t.random.IntN(len(from))] }

// number returns a number that is larger than all earlier ones.
func (t *tenant) number() int {
	t.counter++
	return t.counter
}

// next returns a copy of the state, to change and give to do.
func (t *tenant) next() state {
	next := t.state
	next.data = next.data.clone()
	return next
}

// do makes a call that leads to the state next.
func (t *tenant) do(kind string, next state, call func() error) error {
	t.inFlight, t.lastCall = &next, kind
	switch err := call(); {
	case err == nil:
		t.state = next
		t.counts.acknowledged[kind]++
	case api.CodeOf(err) != api.CodeBusy: // Busy means that a running copy prevented the call, which did nothing.
		t.counts.interrupted[kind]++
		return fmt.Errorf("%s: %w", kind, err)
	}
	t.inFlight = nil
	return nil
}

// await waits for the job that a call has returned.
func (t *tenant) await(job api.Job, err error) error {
	if err != nil {
		return err
	}
	return errorOf(t.api.WaitForJob(t.ctx, job, nil))
}

func (t *tenant) write(kind, name string, first, count int, stable bool, call func(data []byte) error) error {
	s := writeID(t.number())
	t.state.data.put(name, t.state.data.at(name).written(first, count, s))
	next := t.next()
	next.data.put(name, next.data.at(name).acknowledged(first, count, stable))
	return t.do(kind, next, func() error { return call(s.pattern(first, count)) })
}

// batchWrite is one of several writes that are in flight together.
type batchWrite struct {
	first, count int
	stable       bool
	data         []byte
}

// writeBatch makes several writes that don't overlap, within the first sectors of a file. Send must have them all in
// flight at once, and call acknowledge for each one that succeeds. Calls of acknowledge must not overlap.
func (t *tenant) writeBatch(
	kind, name string, sectors int, send func(writes []batchWrite, acknowledge func(batchWrite)) error,
) error {
	writes, data := make([]batchWrite, 2+t.random.IntN(maxBatchWrites-1)), t.state.data
	slot := sectors / len(writes)
	for i := range writes {
		id, count := writeID(t.number()), 1+t.random.IntN(min(slot, maxBatchWriteSectors))
		first := i*slot + t.random.IntN(slot-count+1)
		writes[i] = batchWrite{first, count, t.random.IntN(3) == 0, id.pattern(first, count)}
		data.put(name, data.at(name).written(first, count, id))
	}
	// The states before and after the call share their data, so each write counts as soon as it is acknowledged.
	return t.do(kind, t.state, func() error {
		return send(writes, func(w batchWrite) {
			data.put(name, data.at(name).acknowledged(w.first, w.count, w.stable || t.isWritethrough()))
		})
	})
}

func (t *tenant) isWritethrough() bool { return t.cache == api.CacheWritethrough }

func (t *tenant) flush(kind, name string, call func() error) error {
	next := t.next()
	next.data.put(name, next.data.at(name).flushed())
	return t.do(kind, next, call)
}

// step makes one random call.
func (t *tenant) step() error {
	switch {
	case !t.state.granted:
		return t.manageIdle()
	case t.connection == nil:
		return t.reattach()
	case t.random.IntN(4) == 0:
		return t.manageLive()
	}
	return t.connection.change(t)
}

func (t *tenant) attach(v api.Volume, n *node) (connection, error) {
	switch t.protocol {
	case api.ProtocolISCSI:
		return attachDisk(v)
	case api.ProtocolNFS3:
		return attachNFS3(v)
	}
	return attachNFS4(v, n)
}

// reattach connects again and reads the volume back, because a restore may have changed its file handles.
func (t *tenant) reattach() (err error) {
	if t.connection, err = t.attach(t.volume, &t.node); err != nil {
		return fmt.Errorf("connecting: %w", err)
	}
	var s observation
	if err := t.connection.read(&s); err != nil {
		return fmt.Errorf("reading back: %w", err)
	}
	if err := t.state.data.check(s.data); err != nil {
		return err
	}
	t.state.data = t.state.data.withHandles(s.data)
	return nil
}

func (t *tenant) detach() {
	if t.connection != nil {
		t.connection.detach()
		t.connection = nil
	}
}

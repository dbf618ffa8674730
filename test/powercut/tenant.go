package powercut

import (
	"context"
	"fmt"
	"math/rand/v2"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/api/client"
)

// medium is a connection to a volume.
type medium interface {
	// change makes one random change through [tenant.do].
	change(*tenant) error
	// read fills in what the protocol shows.
	read(*sighting) error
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

// replica is a snapshot, a clone or a new empty volume.
type replica struct {
	name    string // Empty if there is none.
	data    content
	ready   bool // It has been reported so. Until then a cut may leave it failed.
	deleted bool
}

// state is all that a tenant has been promised.
type state struct {
	settings
	reservation     reservation
	data            content
	snapshot, clone replica
}

// tenant is the only user of one volume, and of a snapshot and a clone of it. It does one thing at a
// time, so that after a cut all must be as it was either before the call in flight or after it.
type tenant struct {
	ctx      context.Context
	api      *client.Client
	pools    map[string]string // Their paths, by name.
	protocol api.Protocol
	volume   api.Volume
	random   *rand.Rand
	counter  int

	medium medium // Nil while it is not connected.
	node   node

	state    state
	inFlight *state // What the call in flight would make of it.
	lastCall string
	tally    tally
}

// tally counts what a run has covered.
type tally struct {
	acknowledged, interrupted map[string]int // By the kind of call.
	droppedSectors            int            // Written but not stable, and gone.
	wholeCopies, failedCopies int
}

func pick[T any](t *tenant, from []T) T { return from[t.random.IntN(len(from))] }

// number returns a number that is larger than all before.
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
		t.tally.acknowledged[kind]++
	case api.CodeOf(err) != api.CodeBusy: // That says that a copy is in the way, and nothing was done.
		t.tally.interrupted[kind]++
		return fmt.Errorf("%s: %w", kind, err)
	}
	t.inFlight = nil
	return nil
}

func (t *tenant) write(kind, name string, first, count int, stable bool, call func(data []byte) error) error {
	s := stamp(t.number())
	t.state.data.put(name, t.state.data.at(name).written(first, count, s))
	next := t.next()
	if stable {
		next.data.put(name, next.data.at(name).synced(first, count))
	}
	return t.do(kind, next, func() error { return call(s.pattern(first, count)) })
}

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
	case t.medium == nil:
		return t.reattach()
	case t.random.IntN(4) == 0:
		return t.manageLive()
	}
	return t.medium.change(t)
}

func (t *tenant) attach(v api.Volume, n *node) (medium, error) {
	switch t.protocol {
	case api.ProtocolISCSI:
		return attachDisk(v)
	case api.ProtocolNFS3:
		return attachNFS3(v)
	}
	return attachNFS4(v, n)
}

// reattach reads the volume back, since a restore has changed its handles.
func (t *tenant) reattach() (err error) {
	if t.medium, err = t.attach(t.volume, &t.node); err != nil {
		return fmt.Errorf("connecting: %w", err)
	}
	var s sighting
	if err := t.medium.read(&s); err != nil {
		return fmt.Errorf("reading back: %w", err)
	}
	if err := t.state.data.check(s.data); err != nil {
		return err
	}
	t.state.data = t.state.data.withHandles(s.data)
	return nil
}

func (t *tenant) detach() {
	if t.medium != nil {
		t.medium.detach()
		t.medium = nil
	}
}

package access

import (
	"sync/atomic"
	"time"
)

// Op is a kind of request, as the meters tell them apart.
type Op uint8

// The kinds of request.
const (
	OpRead Op = iota
	OpWrite
	OpFlush
	OpOther
	opCount
)

// Ops lists the kinds of request.
var Ops = [opCount]Op{OpRead, OpWrite, OpFlush, OpOther}

func (op Op) String() string { return [opCount]string{"read", "write", "flush", "other"}[op] }

// LatencyBounds holds the upper bounds of the latency buckets. One more bucket takes the rest.
var LatencyBounds = [...]time.Duration{
	25 * time.Microsecond, 100 * time.Microsecond, 500 * time.Microsecond,
	2500 * time.Microsecond, 10 * time.Millisecond, 50 * time.Millisecond,
	250 * time.Millisecond, time.Second, 5 * time.Second,
}

// Moment is a reading of the monotonic clock.
type Moment time.Duration

var epoch = time.Now()

// Now reads the monotonic clock. It is cheaper than time.Now, which reads the wall clock too.
func Now() Moment { return Moment(time.Since(epoch)) }

// Totals sums the requests of a volume or of one attachment.
type Totals struct {
	ReadBytes, WrittenBytes, Operations, Errors, BusyNanos uint64
}

// Reading sums a volume's requests of one kind.
type Reading struct {
	Bytes, Operations, Errors, BusyNanos uint64
	Buckets                              [len(LatencyBounds) + 1]uint64 // Not cumulative.
}

// Meter counts a volume's requests since the appliance started.
type Meter struct {
	byOp [opCount]struct {
		bytes, errors, busyNanos atomic.Uint64
		buckets                  [len(LatencyBounds) + 1]atomic.Uint64
	}
}

type counters struct {
	bytes                         [opCount]atomic.Uint64
	operations, errors, busyNanos atomic.Uint64
}

// Count records a request that began at start and has just ended. It takes no lock and allocates nothing. Set failed
// for a fault of the storage, and not for an ordinary answer such as "no such file".
func (a *Attachment) Count(op Op, bytes int, start Moment, failed bool) {
	took := time.Duration(Now() - start)
	bucket := 0
	for bucket < len(LatencyBounds) && took > LatencyBounds[bucket] {
		bucket++
	}
	meter := &a.Volume.meter.Load().byOp[op]
	meter.buckets[bucket].Add(1)
	meter.busyNanos.Add(uint64(took))
	a.counters.operations.Add(1)
	a.counters.busyNanos.Add(uint64(took))
	if failed {
		meter.errors.Add(1)
		a.counters.errors.Add(1)
		return
	}
	meter.bytes.Add(uint64(bytes))
	a.counters.bytes[op].Add(uint64(bytes))
}

func (c *counters) totals() Totals {
	return Totals{
		ReadBytes: c.bytes[OpRead].Load(), WrittenBytes: c.bytes[OpWrite].Load(),
		Operations: c.operations.Load(), Errors: c.errors.Load(), BusyNanos: c.busyNanos.Load(),
	}
}

// Read returns the sums for one kind of request. A nil Meter reads as zero.
func (m *Meter) Read(op Op) Reading {
	if m == nil {
		return Reading{}
	}
	meter := &m.byOp[op]
	reading := Reading{Bytes: meter.bytes.Load(), Errors: meter.errors.Load(), BusyNanos: meter.busyNanos.Load()}
	for i := range meter.buckets {
		reading.Buckets[i] = meter.buckets[i].Load()
		reading.Operations += reading.Buckets[i]
	}
	return reading
}

// Totals returns the sums over all kinds of request. A nil Meter reads as zero.
func (m *Meter) Totals() Totals {
	totals := Totals{ReadBytes: m.Read(OpRead).Bytes, WrittenBytes: m.Read(OpWrite).Bytes}
	for _, op := range Ops {
		reading := m.Read(op)
		totals.Operations += reading.Operations
		totals.Errors += reading.Errors
		totals.BusyNanos += reading.BusyNanos
	}
	return totals
}

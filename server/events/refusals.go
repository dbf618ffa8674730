package events

import (
	"context"
	"fmt"
	"net/netip"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/store"
)

// A refused client retries every few seconds, indefinitely. These limits keep its events from pushing all others out of
// the log.
const (
	refusalBurst   = 20
	refusalEvery   = 30 * time.Second
	sameRefusalGap = 5 * time.Minute
	refusalQueue   = 64
)

// refusalKey identifies refusals that count as repeats of each other.
type refusalKey struct {
	address  netip.Addr
	protocol access.Protocol
	volume   store.ID
	reason   string
}

type refusals struct {
	queue   chan access.Refusal
	skipped atomic.Int64

	// Only the goroutine that reads the queue uses these.
	limiter  *rate.Limiter
	reported map[refusalKey]time.Time // Bounded by the limiter.
}

func newRefusals() *refusals {
	return &refusals{
		queue:    make(chan access.Refusal, refusalQueue),
		limiter:  rate.NewLimiter(rate.Every(refusalEvery), refusalBurst),
		reported: map[refusalKey]time.Time{},
	}
}

// Refused implements [access.Reporter].
func (l *Log) Refused(refusal access.Refusal) {
	select {
	case l.refusals.queue <- refusal:
	default:
		l.refusals.skipped.Add(1)
	}
}

func (l *Log) reportRefusals(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case refusal := <-l.refusals.queue:
			if event, ok := l.refusals.describe(refusal, l.now()); ok {
				l.Record(ctx, event)
			}
		}
	}
}

// describe returns the event for a refusal, unless there have been too many.
func (r *refusals) describe(refusal access.Refusal, now time.Time) (api.Event, bool) {
	client := refusal.Client
	key := refusalKey{client.Address.Addr().Unmap(), client.Protocol, refusal.Volume, refusal.Reason}
	if now.Sub(r.reported[key]) < sameRefusalGap || !r.limiter.AllowN(now, 1) {
		r.skipped.Add(1)
		return api.Event{}, false
	}
	for old, when := range r.reported {
		if now.Sub(when) >= sameRefusalGap {
			delete(r.reported, old)
		}
	}
	r.reported[key] = now

	event := api.Event{Severity: api.SeverityWarning, Kind: "access.refused", Message: key.address.String()}
	if client.Name != "" {
		event.Message += fmt.Sprintf(" (%.223q)", client.Name)
	}
	event.Message += " was refused"
	if refusal.Asked != "" {
		event.Message += fmt.Sprintf(" %.223q", refusal.Asked)
	}
	event.Message += fmt.Sprintf(" over %s: %s", client.Protocol, refusal.Reason)
	if skipped := r.skipped.Swap(0); skipped > 0 {
		event.Message += fmt.Sprintf(" (%d earlier refusals were not recorded)", skipped)
	}
	if refusal.Volume != (store.ID{}) {
		event.VolumeID = refusal.Volume.String()
	}
	return event, true
}

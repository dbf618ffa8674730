package notify

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store/inventory"
)

// docs/notifications.md states these for users.
const (
	pollEvery   = time.Second // The events of a burst share one message.
	sendTimeout = 20 * time.Second

	// After burstMessages, a receiver gets one digest in each digestEvery. Errors are rate-limited separately, so that
	// a flood of warnings does not delay an error.
	burstMessages = 5
	digestEvery   = 10 * time.Minute

	firstRetry  = 5 * time.Second // It doubles with each failure.
	lastRetry   = 15 * time.Minute
	maxAttempts = 15 // After these, only a new event or a successful test leads to another attempt.
)

// receiver delivers events to one destination.
type receiver struct {
	config    Config
	name      string
	to        destination
	createdAt time.Time
	tested    atomic.Bool // A test has succeeded, so there is no reason to wait for the next retry.
	cancel    context.CancelFunc
	running   sync.WaitGroup

	// Only its goroutine uses these.
	readID                    int64 // The events up to this one have been delivered, or are in pending.
	pending                   digest
	allowance, errorAllowance *rate.Limiter
	failures                  int
	retryAt                   time.Time
	hasNews                   bool // An event has arrived since the last attempt.
	reported                  bool // An event says that the receiver fails.

	mu           sync.Mutex // Guards the rest.
	pendingCount int
	problem      string
	deliveredAt  *time.Time
}

func newReceiver(config Config, stored record, to destination, cursor inventory.ReceiverCursor) *receiver {
	return &receiver{
		config: config, name: cursor.Name, to: to, createdAt: stored.CreatedAt,
		readID: cursor.EventID, deliveredAt: cursor.DeliveredAt,
		allowance:      rate.NewLimiter(rate.Every(digestEvery), burstMessages),
		errorAllowance: rate.NewLimiter(rate.Every(digestEvery), burstMessages),
	}
}

func (r *receiver) start() {
	ctx, cancel := context.WithCancel(context.Background())
	r.cancel = cancel
	r.running.Go(func() {
		r.saveCursor()
		ticker := time.NewTicker(pollEvery)
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
				if r.collect(); r.isDue() {
					r.attempt(ctx)
				}
			}
		}
	})
}

func (r *receiver) stop() {
	r.cancel()
	r.running.Wait()
}

// collect adds the new events to pending. If the log cannot be read, the next call tries again.
func (r *receiver) collect() {
	lastID := r.config.Log.LastID()
	if lastID == r.readID {
		return
	}
	filter := api.EventFilter{Severity: r.to.Severity, After: r.readID}
	next := r.pending.clone()
	for filter.Cursor = strconv.FormatInt(lastID+1, 10); filter.Cursor != ""; {
		page, err := r.config.Log.Events(filter)
		if err != nil {
			return
		}
		for _, event := range page.Items {
			next.add(event)
		}
		filter.Cursor = page.NextCursor
	}
	r.hasNews = r.hasNews || next.total() > r.pending.total()
	r.readID = lastID
	r.setPending(next)
}

func (r *receiver) setPending(pending digest) {
	r.pending = pending
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pendingCount = pending.total()
}

// isDue reports whether to send pending now. A first attempt uses up some of the receiver's allowance.
func (r *receiver) isDue() bool {
	tested := r.tested.Swap(false)
	switch {
	case r.pending.total() == 0:
		return false
	case r.failures > 0:
		return tested || !time.Now().Before(r.retryAt) && (r.failures < maxAttempts || r.hasNews)
	}
	return r.pending.severity() == api.SeverityError && r.errorAllowance.Allow() || r.allowance.Allow()
}

func (r *receiver) attempt(ctx context.Context) {
	r.hasNews = false
	err := r.deliver(ctx, &r.pending)
	switch {
	case err == nil:
		r.failures = 0
		r.setPending(digest{})
		r.saveCursor()
		if r.reported {
			r.reported = false
			r.config.Report.Info(ctx, subject(r.name), "notify.recovered", "can be reached again")
		}
	case ctx.Err() == nil:
		r.retryAt = time.Now().Add(min(firstRetry<<min(r.failures, maxAttempts), lastRetry))
		r.failures++
		// A failure to deliver news of other receivers is no event, or two of them could keep each other busy.
		if !r.reported && r.pending.aboutStorage {
			r.reported = true
			r.config.Report.Warn(ctx, subject(r.name), "notify.failed", "is not receiving events: %v", err)
		}
	}
}

// saveCursor must be called only while nothing is pending. If it fails, a restart merely sends some events again, and
// the inventory's failure is reported elsewhere.
func (r *receiver) saveCursor() {
	if r.pending.total() == 0 {
		_ = r.config.Inventory.SaveReceiverCursor(
			inventory.ReceiverCursor{Name: r.name, EventID: r.readID, DeliveredAt: r.view().DeliveredAt})
	}
}

// deliver sends one message, and notes the outcome. Its error holds no secret.
func (r *receiver) deliver(ctx context.Context, events *digest) error {
	bounded, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	err := r.config.send(bounded, r.to, events.notification(r.config.Appliance, r.config.ApplianceID))
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case err == nil:
		r.problem, r.deliveredAt = "", new(time.Now().UTC())
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case bounded.Err() != nil:
		err = fmt.Errorf("%s did not answer within %v", r.to.url.Host, sendTimeout)
	default:
		err = r.to.redact(err)
	}
	r.problem = "the last delivery failed: " + err.Error()
	return err
}

func isAboutReceiver(event api.Event) bool { return strings.HasPrefix(event.Kind, "notify.") }

func (r *receiver) view() api.Receiver {
	r.mu.Lock()
	defer r.mu.Unlock()
	return api.Receiver{
		Name: r.name, Format: r.to.Format, Server: r.to.url.Scheme + "://" + r.to.url.Host, To: r.to.recipients,
		Severity: r.to.Severity, Pending: r.pendingCount, Problem: r.problem, DeliveredAt: r.deliveredAt,
		CreatedAt: r.createdAt,
	}
}

// Package notify sends events to mailboxes and webhooks. It owns the receivers, and the last event that was delivered
// to each.
//
// Each receiver has a goroutine that reads the event log behind a cursor, so recording an event never waits for a
// receiver, and no receiver waits for another. The cursor is saved after a delivery: an event arrives at least once.
package notify

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/paging"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/store/inventory"
)

const maxReceivers = 32

// Log is the event log.
type Log interface {
	// Events returns a page of events, the newest first.
	Events(filter api.EventFilter) (api.Page[api.Event], error)
	// LastID returns the ID of the newest event. It does no I/O.
	LastID() int64
}

// Config holds what a Service needs.
type Config struct {
	Inventory   *inventory.DB
	Log         Log
	Report      *report.Reporter
	Appliance   string // What messages call the appliance.
	ApplianceID string

	send func(context.Context, destination, api.Notification) error // Replaces the network in tests.
}

// Service holds the receivers. It is safe for concurrent use.
type Service struct {
	config   Config
	changing sync.Mutex // Orders the additions and removals, which write to the inventory.

	mu        sync.Mutex // Guards receivers. No I/O is done under it.
	receivers map[string]*receiver
}

// settings is what is stored about a receiver.
type settings struct {
	URL      string                 `json:"url"`
	Format   api.NotificationFormat `json:"format"`
	Severity api.Severity           `json:"severity"`
	CA       string                 `json:"ca,omitempty"`
}

type record struct {
	settings
	CreatedAt time.Time `json:"created_at"`
}

// Open loads the receivers, and starts to send them the events that they have not received yet.
func Open(config Config) (*Service, error) {
	if config.send == nil {
		config.send = send
	}
	rows, err := config.Inventory.Receivers()
	if err != nil {
		return nil, err
	}
	cursors, err := config.Inventory.ReceiverCursors()
	if err != nil {
		return nil, err
	}
	s := &Service{config: config, receivers: map[string]*receiver{}}
	for _, row := range rows {
		var stored record
		if err := json.Unmarshal([]byte(row.Record), &stored); err != nil {
			return nil, config.Inventory.Damaged(fmt.Errorf("receiver %q: %w", row.Name, err))
		}
		to, err := parseDestination(stored.settings)
		if err != nil {
			return nil, config.Inventory.Damaged(fmt.Errorf("receiver %q: %w", row.Name, err))
		}
		// A receiver that came from a backup of the settings has no cursor in this inventory's events.
		cursor := inventory.ReceiverCursor{Name: row.Name, EventID: config.Log.LastID()}
		if i := slices.IndexFunc(cursors, func(c inventory.ReceiverCursor) bool { return c.Name == row.Name }); i >= 0 {
			cursor.EventID, cursor.DeliveredAt = min(cursor.EventID, cursors[i].EventID), cursors[i].DeliveredAt
		}
		s.receivers[row.Name] = newReceiver(config, stored, to, cursor)
	}
	for _, r := range s.receivers {
		r.start()
	}
	return s, nil
}

// Close stops all deliveries. What has not been delivered is sent after the next Open.
func (s *Service) Close() error {
	for _, r := range s.all() {
		r.stop()
	}
	return nil
}

func (s *Service) all() []*receiver {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Values(s.receivers), func(a, b *receiver) int {
		return strings.Compare(a.name, b.name)
	})
}

// cleanName doesn't quote a bad name, which may be a URL in the wrong place.
func cleanName(typed string) (string, error) {
	if strings.ContainsAny(typed, ":/") {
		return "", report.Invalid("name", "a receiver's name cannot be a URL; give a name such as ops")
	}
	return api.CleanName("receiver", "name", typed)
}

func (s *Service) find(typed string) (*receiver, error) {
	name, err := cleanName(typed)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.receivers[name]; r != nil {
		return r, nil
	}
	return nil, api.Errorf(api.CodeNotFound, "there is no receiver %q; `stowage notify list` shows them", name)
}

// All returns the receivers, in order of name.
func (s *Service) All() (views []api.Receiver) {
	for _, r := range s.all() {
		views = append(views, r.view())
	}
	return views
}

// List returns a page of receivers.
func (s *Service) List(_ context.Context, page api.Paging) (api.Page[api.Receiver], error) {
	return paging.Of(s.all(), page, func(r *receiver) string { return r.name }, (*receiver).view)
}

// Get returns a receiver.
func (s *Service) Get(_ context.Context, name string) (api.Receiver, error) {
	r, err := s.find(name)
	if err != nil {
		return api.Receiver{}, err
	}
	return r.view(), nil
}

// Alarms returns one alarm for each receiver that cannot be reached.
func (s *Service) Alarms() (alarms []report.Alarm) {
	for _, view := range s.All() {
		if view.Problem != "" {
			alarms = append(alarms, subject(view.Name).Alarm(api.SeverityWarning, view.Problem))
		}
	}
	return alarms
}

// Add adds a receiver, which is told of later events. It does not contact the receiver.
func (s *Service) Add(ctx context.Context, request api.AddReceiver) (api.Receiver, error) {
	name, err := cleanName(request.Name)
	if err != nil {
		return api.Receiver{}, err
	}
	to, err := parseDestination(settings{
		URL: request.URL, Format: request.Format, Severity: request.Severity, CA: request.CA,
	})
	if err != nil {
		return api.Receiver{}, err
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	if existing, err := s.find(name); err == nil && existing.to.settings == to.settings {
		return existing.view(), nil
	} else if err == nil {
		return api.Receiver{}, api.Errorf(api.CodeAlreadyExists, "receiver %q exists, with other settings; remove it "+
			"first, or choose another name", name).At("name")
	}
	if len(s.all()) >= maxReceivers {
		return api.Receiver{}, api.Errorf(api.CodeTooLarge, "there are %d receivers, which is the limit; remove one",
			maxReceivers)
	}
	stored := record{settings: to.settings, CreatedAt: time.Now().UTC()}
	text, err := json.Marshal(stored)
	cursor := inventory.ReceiverCursor{Name: name, EventID: s.config.Log.LastID()}
	if err == nil {
		err = s.config.Inventory.SaveReceiver(inventory.Receiver{Name: name, Record: string(text)}, cursor)
	}
	if err != nil {
		return api.Receiver{}, s.storeError(ctx, name, err)
	}
	r := newReceiver(s.config, stored, to, cursor)
	r.start()
	s.mu.Lock()
	s.receivers[name] = r
	s.mu.Unlock()
	s.config.Report.Info(ctx, subject(name), "notify.added", "was added, for events from %s up", to.Severity)
	return r.view(), nil
}

// Remove removes a receiver, and drops its undelivered events.
func (s *Service) Remove(ctx context.Context, name string) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	r, err := s.find(name)
	if err != nil {
		return err
	}
	r.stop() // First, so that it cannot save its cursor again.
	if err := s.config.Inventory.DeleteReceiver(r.name); err != nil {
		r.start()
		return s.storeError(ctx, r.name, err)
	}
	s.mu.Lock()
	delete(s.receivers, r.name)
	s.mu.Unlock()
	s.config.Report.Info(ctx, subject(r.name), "notify.removed", "was removed")
	return nil
}

// Test sends a test message now, and returns an error unless the receiver accepts it.
func (s *Service) Test(ctx context.Context, name string) (api.Receiver, error) {
	r, err := s.find(name)
	if err != nil {
		return api.Receiver{}, err
	}
	var test digest
	test.add(api.Event{
		Time: time.Now().UTC(), Severity: api.SeverityInfo, Kind: "notify.test",
		Message: fmt.Sprintf("this is a test of receiver %q, which gets events from %s up", r.name, r.to.Severity),
	})
	if err := r.deliver(ctx, &test); err != nil {
		if errors.Is(err, context.Canceled) {
			return api.Receiver{}, err
		}
		return api.Receiver{}, api.Errorf(api.CodePrecondition, "receiver %q did not accept the test message: %v",
			r.name, err)
	}
	r.tested.Store(true)
	return r.view(), nil
}

func (s *Service) storeError(ctx context.Context, name string, err error) error {
	return s.config.Report.Explain(ctx, subject(name), report.FromInventory(err))
}

func subject(name string) report.Subject {
	return report.Subject{Title: fmt.Sprintf("receiver %q", name)}
}

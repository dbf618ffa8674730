// Package events keeps the event log, which tells administrators what happened.
//
// Recording an event never blocks on the inventory and never fails. The event goes to the server's log at once, and to
// the inventory in the background. While the inventory cannot be written, the latest events stay in memory, and are
// listed from there.
package events

import (
	"context"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store/inventory"
)

const (
	maxStored       = 20_000
	maxUnsaved      = 1_000
	maxMessageBytes = 2_048

	batchDelay = 100 * time.Millisecond // The events of a burst share one sync.
	retryAfter = 5 * time.Second
)

var severities = []string{string(api.SeverityInfo), string(api.SeverityWarning), string(api.SeverityError)}

var levels = map[api.Severity]slog.Level{
	api.SeverityInfo: slog.LevelInfo, api.SeverityWarning: slog.LevelWarn, api.SeverityError: slog.LevelError,
}

type tokenKey struct{}

// WithToken returns a context whose events name the token that caused them.
func WithToken(ctx context.Context, name string) context.Context {
	return context.WithValue(ctx, tokenKey{}, name)
}

// Log is the bounded log of events. It is safe for concurrent use.
type Log struct {
	db       *inventory.DB
	logger   *slog.Logger
	now      func() time.Time
	refusals *refusals
	wake     chan struct{}
	stop     context.CancelFunc
	workers  sync.WaitGroup

	mu       sync.Mutex // Guards the rest. No I/O is done under it.
	lastID   int64
	unsaved  []inventory.Event // The oldest first.
	saveErr  error
	recorded chan struct{} // Closed by the next event. Nil while nobody has waited for one.
}

// New opens the event log that is stored in db.
func New(db *inventory.DB, logger *slog.Logger) (*Log, error) {
	newest, err := db.Events(inventory.EventQuery{Limit: 1})
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	l := &Log{db: db, logger: logger, now: time.Now, refusals: newRefusals(), wake: make(chan struct{}, 1), stop: stop}
	if len(newest) > 0 {
		l.lastID = newest[0].ID
	}
	l.workers.Go(func() { l.keepSaving(ctx) })
	l.workers.Go(func() { l.reportRefusals(ctx) })
	return l, nil
}

// Close saves the unsaved events. Later events reach only the server's log.
func (l *Log) Close() error {
	l.stop()
	l.workers.Wait()
	return l.save()
}

// Record adds an event. It fills in the ID, the time and the token of ctx; a missing severity is info.
func (l *Log) Record(ctx context.Context, event api.Event) {
	if _, known := levels[event.Severity]; !known {
		event.Severity = api.SeverityInfo
	}
	if len(event.Message) > maxMessageBytes {
		event.Message = strings.ToValidUTF8(event.Message[:maxMessageBytes], "") + "…"
	}
	token, _ := ctx.Value(tokenKey{}).(string)

	l.mu.Lock()
	l.lastID++
	if len(l.unsaved) == maxUnsaved {
		l.unsaved = l.unsaved[1:]
	}
	l.unsaved = append(l.unsaved, inventory.Event{
		ID: l.lastID, Time: l.now().UTC(), Severity: string(event.Severity), Kind: event.Kind,
		Message: event.Message, VolumeID: event.VolumeID, Pool: event.Pool, Token: token,
	})
	if l.recorded != nil {
		close(l.recorded)
		l.recorded = nil
	}
	l.mu.Unlock()
	select {
	case l.wake <- struct{}{}:
	default:
	}

	attrs := slices.DeleteFunc([]slog.Attr{
		slog.String("event", event.Kind), slog.String("volume", event.VolumeID),
		slog.String("pool", event.Pool), slog.String("token", token),
	}, func(attr slog.Attr) bool { return attr.Value.String() == "" })
	l.logger.LogAttrs(ctx, levels[event.Severity], event.Message, attrs...)
}

// LastID returns the ID of the newest event, or 0.
func (l *Log) LastID() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lastID
}

// AwaitAfter returns once an event has an ID above the given one, which came from [Log.LastID], or when ctx ends.
func (l *Log) AwaitAfter(ctx context.Context, id int64) {
	l.mu.Lock()
	if l.recorded == nil {
		l.recorded = make(chan struct{})
	}
	recorded, lastID := l.recorded, l.lastID
	l.mu.Unlock()
	if lastID <= id {
		select {
		case <-recorded:
		case <-ctx.Done():
		}
	}
}

// Err says why events cannot be saved at present, or returns nil.
func (l *Log) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.saveErr
}

func (l *Log) keepSaving(ctx context.Context) {
	pause := batchDelay
	for {
		if pause == batchDelay {
			select {
			case <-ctx.Done():
			case <-l.wake:
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		pause = batchDelay
		if l.save() != nil {
			pause = retryAfter
		}
	}
}

func (l *Log) save() error {
	l.mu.Lock()
	batch := slices.Clone(l.unsaved)
	l.mu.Unlock()
	if len(batch) == 0 {
		return nil
	}
	lastSaved := batch[len(batch)-1].ID
	err := l.db.AppendEvents(batch, maxStored)

	l.mu.Lock()
	failedBefore := l.saveErr != nil
	l.saveErr = err
	if err == nil {
		l.unsaved = slices.DeleteFunc(l.unsaved, func(e inventory.Event) bool { return e.ID <= lastSaved })
	}
	l.mu.Unlock()
	if err != nil && !failedBefore {
		l.Record(context.Background(), api.Event{Severity: api.SeverityError, Kind: "inventory.failed",
			Message: "events are kept in memory for now: " + err.Error()})
	}
	return err
}

// Events returns a page of events, the newest first. The filter's Volume must be an ID.
func (l *Log) Events(filter api.EventFilter) (api.Page[api.Event], error) {
	return l.eventsOf(nil, filter)
}

// eventsOf is [Log.Events] for the events of some volumes.
func (l *Log) eventsOf(volumes inventory.IDSet, filter api.EventFilter) (api.Page[api.Event], error) {
	page := api.Page[api.Event]{Items: []api.Event{}}
	size, err := filter.Size()
	if err != nil {
		return page, err
	}
	query := inventory.EventQuery{VolumeID: filter.Volume, Among: volumes, Severities: severities, Limit: size + 1}
	query.AfterID, query.Search = filter.After, api.Fold(filter.Search)
	if filter.Severity != "" {
		lowest, err := api.CleanSeverity(filter.Severity)
		if err != nil {
			return page, err
		}
		query.Severities = severities[lowest.Rank():]
	}
	if filter.WithTotal {
		page.Total = l.count(query)
	}
	if filter.Cursor != "" {
		if query.BeforeID, err = strconv.ParseInt(filter.Cursor, 10, 64); err != nil || query.BeforeID <= 0 {
			return page, api.BadCursor()
		}
	}

	rows := l.selectUnsaved(&query)
	saved, err := l.db.Events(query)
	// If the inventory fails, still return the unsaved events, since they say why.
	if err != nil && len(rows) == 0 {
		return page, api.Errorf(api.CodeInternal, "%v", err)
	}
	if rows = append(rows, saved...); len(rows) > size {
		rows = rows[:size]
		page.NextCursor = strconv.FormatInt(rows[size-1].ID, 10)
	}
	for _, row := range rows {
		page.Items = append(page.Items, api.Event{
			ID: row.ID, Time: row.Time, Severity: api.Severity(row.Severity), Kind: row.Kind,
			Message: row.Message, VolumeID: row.VolumeID, Pool: row.Pool, Token: row.Token,
		})
	}
	return page, nil
}

// count returns how many events match query, or zero if the inventory cannot say.
func (l *Log) count(query inventory.EventQuery) int {
	unsaved := len(l.selectUnsaved(&query))
	saved, err := l.db.CountEvents(query)
	if err != nil {
		return 0
	}
	return unsaved + saved
}

// selectUnsaved returns the unsaved events that match query. It narrows query to older events, so that the inventory
// returns none of them again.
func (l *Log) selectUnsaved(query *inventory.EventQuery) []inventory.Event {
	l.mu.Lock()
	defer l.mu.Unlock()
	var rows []inventory.Event
	for _, row := range slices.Backward(l.unsaved) {
		if query.BeforeID != 0 && row.ID >= query.BeforeID || row.ID <= query.AfterID {
			continue
		}
		if query.Matches(row) {
			rows = append(rows, row)
		}
		query.BeforeID = row.ID
	}
	return rows
}

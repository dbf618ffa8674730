package events

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/store/inventory"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newLog(t *testing.T, db *inventory.DB, handler slog.Handler) *Log {
	t.Helper()
	l, err := New(db, slog.New(handler))
	must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func newInventory(t *testing.T) *inventory.DB {
	t.Helper()
	db, err := inventory.Open(filepath.Join(t.TempDir(), inventory.FileName))
	must(t, err)
	t.Cleanup(func() { must(t, db.Close()) })
	return db
}

func all(t *testing.T, l *Log, filter api.EventFilter) []api.Event {
	t.Helper()
	var events []api.Event
	for {
		page, err := l.Events(filter)
		must(t, err)
		events = append(events, page.Items...)
		if filter.Cursor = page.NextCursor; filter.Cursor == "" {
			return events
		}
	}
}

func TestPagesJoinWhatIsSavedAndWhatWaits(t *testing.T) {
	db := newInventory(t)
	l := newLog(t, db, slog.DiscardHandler)
	ctx := WithToken(t.Context(), "ops")
	for n := range 12 {
		if n == 7 { // A restart, after which nothing is saved.
			must(t, l.Close())
			l = newLog(t, db, slog.DiscardHandler)
			must(t, l.Close())
		}
		l.Record(ctx, api.Event{Message: strconv.Itoa(n), Severity: api.Severity(severities[n%3]),
			VolumeID: strconv.Itoa(n % 2)})
	}
	for want, filter := range map[string]api.EventFilter{
		"11 10 9 8 7 6 5 4 3 2 1 0": {},
		"11 9 7 5 3 1":              {Volume: "1"},
		"11 10 8 7 5 4 2 1":         {Severity: "Warning"},
		"8 2":                       {Severity: api.SeverityError, Volume: "0"},
	} {
		for filter.Limit = range 8 {
			var got []string
			for _, event := range all(t, l, filter) {
				got = append(got, event.Message)
				if event.Token != "ops" || event.Time.IsZero() {
					t.Fatalf("got %+v", event)
				}
			}
			if strings.Join(got, " ") != want {
				t.Errorf("%+v gave %v, want %s", filter, got, want)
			}
		}
	}
}

func TestBadFiltersAreRefused(t *testing.T) {
	l := newLog(t, newInventory(t), slog.DiscardHandler)
	for _, filter := range []api.EventFilter{
		{Severity: "loud"}, {Paging: api.Paging{Cursor: "x"}}, {Paging: api.Paging{Limit: -1}},
		{Paging: api.Paging{Limit: 1001}},
	} {
		if _, err := l.Events(filter); api.CodeOf(err) != api.CodeInvalid {
			t.Errorf("%+v gave %v", filter, err)
		}
	}
}

func TestEventsAreLoggedAndListedWhileTheInventoryFails(t *testing.T) {
	db := newInventory(t)
	var logged bytes.Buffer
	l := newLog(t, db, slog.NewTextHandler(&logged, nil))
	must(t, db.Close())
	for n := range 2 * maxUnsaved {
		l.Record(t.Context(), api.Event{Kind: "test", Message: fmt.Sprintf("number\n%d", n)})
	}
	if l.Close() == nil || l.Err() == nil {
		t.Fatal("the failure is not reported")
	}
	page, err := l.Events(api.EventFilter{Paging: api.Paging{Limit: api.MaxPageSize}})
	must(t, err)
	if len(l.unsaved) != maxUnsaved ||
		!slices.ContainsFunc(page.Items, func(e api.Event) bool { return e.Message == "number\n1999" }) {
		t.Fatalf("%d events wait, and the newest is %+v", len(l.unsaved), page.Items[0])
	}
	if text := logged.String(); strings.Count(text, "\n") != 2*maxUnsaved+1 ||
		strings.Count(text, "inventory.failed") != 1 {
		t.Fatalf("the log has %d lines", strings.Count(text, "\n"))
	}
}

func refusalFrom(n int) access.Refusal {
	address := netip.AddrFrom4([4]byte{10, 0, byte(n >> 8), byte(n)})
	return access.Refusal{
		Client: access.Client{Protocol: access.ISCSI, Address: netip.AddrPortFrom(address, 999),
			Name: "iqn\n" + strings.Repeat("x", 9999)},
		Asked: "db", Reason: access.ErrNotGranted.Error(),
	}
}

func TestRefusalsAreLimited(t *testing.T) {
	r, now, recorded := newRefusals(), time.Now(), 0
	for n := range 1000 {
		if _, ok := r.describe(refusalFrom(n/50), now); ok {
			recorded++
		}
		if _, ok := r.describe(refusalFrom(1000+n), now); ok {
			recorded++
		}
	}
	if recorded != refusalBurst {
		t.Fatalf("%d were recorded", recorded)
	}
	if _, ok := r.describe(refusalFrom(0), now.Add(2*refusalEvery)); ok {
		t.Fatal("the same refusal was recorded twice")
	}
	event, _ := r.describe(refusalFrom(0), now.Add(sameRefusalGap))
	if !strings.Contains(event.Message, "earlier refusals") || strings.Contains(event.Message, "\n") ||
		len(event.Message) > 400 || len(r.reported) != 1 {
		t.Fatalf("got %q, with %d remembered", event.Message, len(r.reported))
	}
}

func TestRefusedRecordsAndNeverBlocks(t *testing.T) {
	l := newLog(t, newInventory(t), slog.DiscardHandler)
	l.Refused(refusalFrom(1))
	for deadline := time.Now().Add(time.Minute); len(all(t, l, api.EventFilter{})) == 0; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("no event came")
		}
	}
	must(t, l.Close()) // Nobody reads the queue now.
	for n := range 2 * refusalQueue {
		l.Refused(refusalFrom(n))
	}
	if l.refusals.skipped.Load() != refusalQueue {
		t.Fatalf("%d were skipped", l.refusals.skipped.Load())
	}
}

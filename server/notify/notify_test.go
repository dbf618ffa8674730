package notify

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/events"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/store/inventory"
	"stowage.dev/stowage/test/require"
)

// fixture is a service with a real event log and inventory, whose receivers are functions. It runs in a synctest
// bubble.
type fixture struct {
	*Service
	t   *testing.T
	db  *inventory.DB
	log *events.Log

	mu       sync.Mutex
	answer   func(ctx context.Context, name string) error
	attempts map[string]int
	received map[string][]api.Notification
}

func withFixture(t *testing.T, test func(*testing.T, *fixture)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, attempts: map[string]int{}, received: map[string][]api.Notification{}}
		var err error
		f.db, err = inventory.Open(filepath.Join(t.TempDir(), inventory.FileName))
		require.NoError(t, err)
		f.log, err = events.New(f.db, slog.New(slog.DiscardHandler))
		require.NoError(t, err)
		f.answerWith(func(context.Context, string) error { return nil })
		f.open()
		defer func() { require.NoError(t, errors.Join(f.Close(), f.log.Close(), f.db.Close())) }()
		test(t, f)
	})
}

func (f *fixture) open() {
	var err error
	f.Service, err = Open(Config{
		Inventory: f.db, Log: f.log, Report: report.New(f.log, time.Now), Appliance: "box", send: f.send,
	})
	require.NoError(f.t, err)
}

func (f *fixture) send(ctx context.Context, to destination, n api.Notification) error {
	name, _, _ := strings.Cut(to.url.Host, ".")
	f.mu.Lock()
	f.attempts[name]++
	answer := f.answer
	f.mu.Unlock()
	if err := answer(ctx, name); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.received[name] = append(f.received[name], n)
	return nil
}

func (f *fixture) answerWith(answer func(context.Context, string) error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.answer = answer
}

func (f *fixture) add(name string, severity api.Severity) {
	_, err := f.Add(f.t.Context(),
		api.AddReceiver{Name: name, URL: "https://" + name + ".invalid/s3cret", Severity: severity})
	require.NoError(f.t, err)
}

func (f *fixture) record(severity api.Severity, message string) {
	f.log.Record(f.t.Context(), api.Event{Severity: severity, Kind: "pool.error", Message: message})
}

// after lets time pass, and returns what a receiver has got so far, and in how many attempts.
func (f *fixture) after(span time.Duration, name string) (received []api.Notification, attempts int) {
	time.Sleep(span)
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.received[name], f.attempts[name]
}

func messages(notifications []api.Notification) (texts []string) {
	for _, n := range notifications {
		for _, event := range n.Events {
			texts = append(texts, event.Message)
		}
	}
	return texts
}

func TestEventsArriveOnceBySeverityAcrossARestart(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		f.record(api.SeverityError, "before it was added")
		f.add("ops", "")
		f.record(api.SeverityInfo, "too low")
		f.record(api.SeverityWarning, "first")
		f.after(pollEvery, "ops")
		require.NoError(t, f.Close())
		f.record(api.SeverityError, "second")
		f.open()
		received, _ := f.after(time.Minute, "ops")
		require.Equal(t, []string{"first", "second"}, messages(received))

		require.NoError(t, f.Remove(t.Context(), "OPS"))
		require.NoError(t, f.Close())
		f.open()
		require.Equal(t, 0, len(f.All()))
	})
}

func TestAFloodBecomesADigestAndHoldsNoErrorBack(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		f.add("ops", api.SeverityWarning)
		const seconds, perSecond = 10, 30
		for i := range seconds * perSecond {
			if f.record(api.SeverityWarning, fmt.Sprint(i)); i%perSecond == perSecond-1 {
				f.after(pollEvery, "ops")
			}
		}
		received, _ := f.after(time.Minute, "ops")
		require.Equal(t, burstMessages, len(received))

		f.record(api.SeverityError, "the pool is gone")
		f.record(api.SeverityWarning, "later")
		received, _ = f.after(pollEvery, "ops")
		last := received[len(received)-1]
		require.Equal(t, "Stowage on box: 152 events (error: 1, warning: 151)", last.Summary)
		require.Contains(t, plainText(last, 500), "the pool is gone", "more, which")

		f.record(api.SeverityWarning, "held back")
		received, _ = f.after(digestEvery, "ops")
		total := 0
		for _, n := range received {
			total += len(n.Events) + n.Omitted
		}
		require.Equal(t, seconds*perSecond+3, total)
	})
}

func TestADeadReceiverBlocksNothingAndLosesNothing(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		f.add("dead", api.SeverityWarning)
		f.add("ops", api.SeverityWarning)
		f.answerWith(func(ctx context.Context, name string) error {
			if name == "dead" {
				<-ctx.Done()
			}
			return ctx.Err()
		})
		f.record(api.SeverityError, "the pool is gone")
		received, _ := f.after(pollEvery, "ops")
		require.Equal(t, []string{"the pool is gone"}, messages(received))

		_, attempts := f.after(4*time.Hour, "dead")
		require.Equal(t, maxAttempts, attempts)
		received, _ = f.after(0, "ops")
		require.Equal(t, []string{
			"the pool is gone", `receiver "dead" is not receiving events: dead.invalid did not answer within 20s`,
		}, messages(received))
		require.Equal(t, 1, len(f.Alarms()))

		f.answerWith(func(context.Context, string) error { return nil })
		f.record(api.SeverityWarning, "news")
		received, _ = f.after(pollEvery, "dead")
		require.Contains(t, strings.Join(messages(received), "\n"), "the pool is gone", "news")
		require.Equal(t, 0, len(f.Alarms()))
	})
}

func TestFlappingReceiversDoNotKeepEachOtherBusy(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		f.add("one", api.SeverityInfo)
		f.add("two", api.SeverityInfo)
		f.answerWith(func(_ context.Context, name string) error {
			f.mu.Lock()
			defer f.mu.Unlock()
			if f.attempts[name]%2 == 1 {
				return errors.New("no such page: /s3cret")
			}
			return nil
		})
		f.record(api.SeverityError, "the pool is gone")
		received, settled := f.after(time.Minute, "one")
		_, attempts := f.after(time.Hour, "one")
		require.Equal(t, settled, attempts)
		require.Contains(t, strings.Join(messages(received), "\n"), "no such page: ***")
	})
}

func TestAddingIsSafeToRepeat(t *testing.T) {
	withFixture(t, func(t *testing.T, f *fixture) {
		f.add("ops", "")
		f.add("ops", "Warning")
		_, err := f.Add(t.Context(), api.AddReceiver{Name: "ops", URL: "https://other.invalid/"})
		require.Equal(t, api.CodeAlreadyExists, api.CodeOf(err))
	})
}

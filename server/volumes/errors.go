package volumes

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/disk"
	"stowage.dev/stowage/store/inventory"
	"stowage.dev/stowage/store/pool"
)

const (
	// A failure that is tried again every few seconds is worth an event only this often.
	sameComplaintGap = 10 * time.Minute
	maxComplaints    = 1_000
)

// errNameTaken is commit's refusal, for its callers to word.
var errNameTaken = errors.New("the name is taken")

// inventoryError is a failure to write the inventory.
type inventoryError struct{ error }

func (e inventoryError) Unwrap() error { return e.error }

// subject is what an error or an event is about.
type subject struct {
	title  string   // Such as `volume "db"`.
	volume store.ID // May be zero.
	site   *site    // May be nil.
}

func volumeNotFound(ref string) error {
	return api.Errorf(api.CodeNotFound, "there is no volume %.70q; `stowage volume list` shows them, and with --deleted the trash", ref)
}

func poolNotFound(ref string) *api.Error {
	return api.Errorf(api.CodeNotFound, "there is no pool %.70q; `stowage pool list` shows them", ref)
}

// explain turns an error of the store into one of the API. A fault of a disk also raises an event.
func (m *Manager) explain(ctx context.Context, about subject, err error) error {
	if err == nil {
		return nil
	}
	if problem, worded := errors.AsType[*api.Error](err); worded {
		return problem
	}
	code, hint, kind := api.CodeInternal, "", "pool.error"
	_, fromInventory := errors.AsType[inventoryError](err)
	switch {
	case fromInventory:
		if kind = "inventory.failed"; errors.Is(err, inventory.ErrFull) {
			code = api.CodeNoSpace
		}
	case errors.Is(err, pool.ErrOffline):
		code, kind = api.CodeUnavailable, "" // The pool's watcher has the event.
	case errors.Is(err, pool.ErrUnsuitable):
		code, kind = api.CodeInvalid, ""
	case errors.Is(err, pool.ErrLocked):
		code, kind = api.CodeInUse, ""
	case errors.Is(err, pool.ErrInUse):
		code, kind = api.CodeBusy, ""
	case errors.Is(err, pool.ErrNewer):
		code = api.CodePrecondition
	case errors.Is(err, pool.ErrNoProject):
		code = api.CodeNoSpace
	case disk.IsFull(err):
		code, hint = api.CodeNoSpace, "; the pool is full: grow it, or delete snapshots or volumes"
	case !errors.Is(err, pool.ErrDamaged):
		hint = "; check the pool's disk with `dmesg` and `stowage doctor`, and repeat this"
	}
	problem := api.Errorf(code, "%s: %v%s", about.title, err, hint)
	if kind != "" {
		m.complain(ctx, about, kind, problem.Detail)
	}
	return problem
}

// at blames a field for err, which is nil or an error of the API.
func at(field string, err error) error {
	if problem, ok := errors.AsType[*api.Error](err); ok {
		return problem.At(field)
	}
	return err
}

// blame is explain for an error that, if it is the request's fault, is that of one field.
func (m *Manager) blame(ctx context.Context, about subject, field string, err error) error {
	err = m.explain(ctx, about, err)
	if problem, ok := errors.AsType[*api.Error](err); ok && problem.Field == "" && problem.Code.HTTPStatus() < 500 {
		return problem.At(field)
	}
	return err
}

// note records an event. The format starts with a verb, and follows the subject's title.
func (m *Manager) note(ctx context.Context, about subject, kind, format string, args ...any) {
	m.raise(ctx, about, api.SeverityInfo, kind, about.title+" "+fmt.Sprintf(format, args...))
}

// warn is note for what someone should look at.
func (m *Manager) warn(ctx context.Context, about subject, kind, format string, args ...any) {
	m.raise(ctx, about, api.SeverityWarning, kind, about.title+" "+fmt.Sprintf(format, args...))
}

// complain records a failure, unless the same one has been recorded of late.
func (m *Manager) complain(ctx context.Context, about subject, kind, message string) {
	if m.complaints.isNews(message, m.now()) {
		m.raise(ctx, about, api.SeverityError, kind, message)
	}
}

func (m *Manager) raise(ctx context.Context, about subject, severity api.Severity, kind, message string) {
	event := api.Event{Severity: severity, Kind: kind, Message: message}
	if about.volume != (store.ID{}) {
		event.VolumeID = about.volume.String()
	}
	if about.site != nil {
		event.Pool = about.site.name
	}
	m.config.Events.Record(ctx, event)
}

type complaints struct {
	mu     sync.Mutex
	madeAt map[string]time.Time
}

func (c *complaints) isNews(message string, now time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.madeAt == nil {
		c.madeAt = map[string]time.Time{}
	}
	maps.DeleteFunc(c.madeAt, func(_ string, when time.Time) bool { return now.Sub(when) >= sameComplaintGap })
	if _, made := c.madeAt[message]; made || len(c.madeAt) >= maxComplaints {
		return false
	}
	c.madeAt[message] = now
	return true
}

package report

import (
	"context"
	"errors"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store/disk"
	"stowage.dev/stowage/store/inventory"
	"stowage.dev/stowage/store/pool"
)

type inventoryError struct{ error }

func (e inventoryError) Unwrap() error { return e.error }

// FromInventory marks err, which may be nil, as a failure of the inventory and not of a pool.
func FromInventory(err error) error {
	if err == nil {
		return nil
	}
	return inventoryError{err}
}

// Invalid returns the error for a request whose field is wrong.
func Invalid(field, format string, args ...any) *api.Error {
	return api.Errorf(api.CodeInvalid, format, args...).At(field)
}

// At attributes err, which is nil or an [*api.Error], to a field of the request.
func At(field string, err error) error {
	if problem, ok := errors.AsType[*api.Error](err); ok {
		return problem.At(field)
	}
	return err
}

// Explain translates err, which may be nil, into an [*api.Error]. It records an event if a disk is at fault.
func (r *Reporter) Explain(ctx context.Context, about Subject, err error) error {
	if err == nil {
		return nil
	}
	if problem, translated := errors.AsType[*api.Error](err); translated {
		return problem
	}
	code, hint, kind := api.CodeInternal, "", "pool.error"
	_, fromInventory := errors.AsType[inventoryError](err)
	switch {
	case errors.Is(err, inventory.ErrCursor):
		return api.BadCursor()
	case fromInventory:
		if kind = "inventory.failed"; errors.Is(err, inventory.ErrFull) {
			code = api.CodeNoSpace
		}
	case errors.Is(err, pool.ErrOffline):
		code, kind = api.CodeUnavailable, "" // The pool's monitor records the event.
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
		hint = "; check the pool's disk with `dmesg` and `stowage doctor`, and try again"
	}
	problem := api.Errorf(code, "%s: %v%s", about.Title, err, hint)
	if kind != "" {
		r.Failure(ctx, about, kind, problem.Detail)
	}
	return problem
}

// ExplainAt is like Explain, and attributes the error to a field if the request is at fault.
func (r *Reporter) ExplainAt(ctx context.Context, about Subject, field string, err error) error {
	err = r.Explain(ctx, about, err)
	if problem, ok := errors.AsType[*api.Error](err); ok && problem.Field == "" && problem.Code.HTTPStatus() < 500 {
		return problem.At(field)
	}
	return err
}

// Background records the event for err, which may be nil, where there is no caller to return the error to.
func (r *Reporter) Background(ctx context.Context, about Subject, err error) {
	_ = r.Explain(ctx, about, err)
}

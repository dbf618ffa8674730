package report

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store/inventory"
	"stowage.dev/stowage/store/pool"
)

type kinds []string

func (k *kinds) Record(_ context.Context, event api.Event) { *k = append(*k, event.Kind) }

func TestOnlyAFaultOfADiskIsAlsoAnEvent(t *testing.T) {
	for _, c := range []struct {
		err    error
		code   api.Code
		events kinds
	}{
		{unix.EIO, api.CodeInternal, kinds{"pool.error"}},
		{fmt.Errorf("write: %w", unix.ENOSPC), api.CodeNoSpace, kinds{"pool.error"}},
		{FromInventory(inventory.ErrFull), api.CodeNoSpace, kinds{"inventory.failed"}},
		{FromInventory(inventory.ErrCursor), api.CodeInvalid, nil},
		{pool.ErrOffline, api.CodeUnavailable, nil},
		{Invalid("name", "no"), api.CodeInvalid, nil},
	} {
		var recorded kinds
		err := New(&recorded, time.Now).Explain(t.Context(), Subject{Title: "it"}, c.err)
		if api.CodeOf(err) != c.code || !slices.Equal(recorded, c.events) {
			t.Errorf("%v gave %s and the events %v", c.err, api.CodeOf(err), recorded)
		}
	}
}

func TestARepeatedFailureIsRecordedOnceInAnInterval(t *testing.T) {
	var recorded kinds
	now := time.Now()
	r := New(&recorded, func() time.Time { return now })
	for _, message := range []string{"a", "a", "b"} {
		r.Failure(t.Context(), Subject{}, message, message)
	}
	now = now.Add(repeatInterval)
	r.Failure(t.Context(), Subject{}, "a", "a")
	if !slices.Equal(recorded, kinds{"a", "b", "a"}) {
		t.Fatalf("got %v", recorded)
	}
}

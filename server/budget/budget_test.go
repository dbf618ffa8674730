package budget

import (
	"testing"
	"testing/synctest"
	"time"

	"stowage.dev/stowage/api"
)

func TestACallWaitsForMemoryAndIsThenRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(10)
		releaseAll, err := b.Reserve(t.Context(), 1000)
		if err != nil {
			t.Fatal(err)
		}
		start := time.Now()
		if _, err := b.Reserve(t.Context(), 1); api.CodeOf(err) != api.CodeUnavailable || time.Since(start) != maxWait {
			t.Errorf("after %s it returned %v", time.Since(start), err)
		}
		time.AfterFunc(time.Second, releaseAll)
		if _, err := b.Reserve(t.Context(), 6); err != nil {
			t.Errorf("after the release: %v", err)
		}
		_, tooMuch := b.TryReserve(5)
		if _, rest := b.TryReserve(4); tooMuch || !rest {
			t.Error("exactly 4 bytes should have been left")
		}
	})
}

package web

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

func TestStuckChangesAreBoundedAndStallNoPage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, unstuck := newMemory(), make(chan struct{})
		defer close(unstuck)
		var running atomic.Int64
		for _, method := range []string{http.MethodPost, http.MethodGet} {
			running.Store(0)
			for range 3 * requestsAtOnce {
				v := &visit{Request: httptest.NewRequest(method, "/", nil), ctx: t.Context()}
				go m.run(v, func(*visit) error { //nolint:errcheck // The count below tells what ran.
					running.Add(1)
					<-unstuck
					return nil
				})
			}
			if synctest.Wait(); running.Load() != requestsAtOnce {
				t.Errorf("%d requests with %s run at once, want %d", running.Load(), method, requestsAtOnce)
			}
		}
	})
}

package pools

import (
	"testing"
	"testing/synctest"
	"time"

	"stowage.dev/stowage/store/inventory"
)

// idleObserver has nothing to do in a round of maintenance.
type idleObserver struct{ Observer }

func (idleObserver) Reconcile(*Pool) {}
func (idleObserver) Maintain(*Pool)  {}

func TestAnEarlyRequestForMaintenanceDoesNotEndTheWaitForAPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(&Config{Observer: idleObserver{}, Timing: Timing{MaintainEvery: time.Hour}}, inventory.Pool{})
		defer p.cancel()
		p.Go(p.maintain)
		p.MaintainSoon()
		synctest.Wait()
		select {
		case <-p.started:
			t.Fatal("the pool counts as started before its first health check")
		default:
		}
		close(p.checked)
		<-p.started
	})
}

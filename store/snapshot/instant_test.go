package snapshot

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// slowVolume is a Pending whose writes in progress take a while to end.
type slowVolume struct {
	drain time.Duration
	held  atomic.Bool
	fix   func()
}

func (v *slowVolume) HoldWrites() func() {
	time.Sleep(v.drain)
	v.held.Store(true)
	return func() { v.held.Store(false) }
}

func (v *slowVolume) Fix() { v.fix() }

func TestAllVolumesAreHeldWhileAnyIsFixed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := &slowVolume{drain: 2 * MaxHold}, &slowVolume{drain: time.Second}
		fixed := 0
		a.fix = func() {
			if a.held.Load() && b.held.Load() {
				fixed++
			}
		}
		b.fix = a.fix
		if err := FixTogether(t.Context(), a, b); err != nil || fixed != 2 || a.held.Load() || b.held.Load() {
			t.Fatalf("got %v with %d fixed under both holds; still held: %v, %v", err, fixed, &a.held, &b.held)
		}
	})
}

func TestAHungVolumeHoldsTheOthersOnlyBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		healthy, hung := &slowVolume{}, &slowVolume{drain: time.Hour}
		began := time.Now()
		err := FixTogether(t.Context(), healthy, hung)
		if !errors.Is(err, ErrBusy) || time.Since(began) != MaxHold || healthy.held.Load() {
			t.Fatalf("got %v after %v; still held: %v", err, time.Since(began), healthy.held.Load())
		}
		if time.Sleep(2 * time.Hour); hung.held.Load() {
			t.Fatal("the hold that began late was never released")
		}
	})
}

package throttle

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"stowage.dev/stowage/test/require"
)

const mib = 1 << 20

func wait(ctx context.Context, delay Delay) {
	if !delay.IsZero() {
		over := make(chan struct{})
		delay.Then(ctx, func() { close(over) })
		<-over
	}
}

func TestRatesAreHeld(t *testing.T) {
	for name, c := range map[string]struct {
		limits    Limits
		depth     int
		bytes     int64
		service   time.Duration // What the disk and the network add to each request.
		perSecond float64
	}{
		"operations":              {Limits{IOPS: 200}, 1, 4096, time.Millisecond, 200},
		"operations, deep queue":  {Limits{IOPS: 200}, 64, 4096, time.Millisecond, 200},
		"fewest operations":       {Limits{IOPS: 10}, 1, 4096, 50 * time.Millisecond, 10},
		"bandwidth":               {Limits{BytesPerSecond: 100 * mib}, 1, mib, 5 * time.Millisecond, 100},
		"requests above a burst":  {Limits{BytesPerSecond: 2 * mib}, 4, mib, time.Millisecond, 2},
		"bandwidth is the lower":  {Limits{IOPS: 200, BytesPerSecond: 50 * mib}, 8, mib, 0, 50},
		"operations is the lower": {Limits{IOPS: 20, BytesPerSecond: 50 * mib}, 8, mib, 0, 20},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const span = 10 * time.Second
				var limiter Limiter
				limiter.Set(c.limits)
				time.Sleep(time.Hour) // Idle time must not be saved up.
				ctx, cancel := context.WithTimeout(t.Context(), span+time.Millisecond)
				defer cancel()
				var done atomic.Int64
				var clients sync.WaitGroup
				for range c.depth {
					clients.Go(func() {
						for wait(ctx, limiter.Reserve(c.bytes)); ctx.Err() == nil; wait(ctx, limiter.Reserve(c.bytes)) {
							done.Add(1)
							time.Sleep(c.service)
						}
					})
				}
				clients.Wait()
				got := float64(done.Load()) / span.Seconds()
				require.True(t, math.Abs(got/c.perSecond-1) < 0.03, "%v requests a second, want %v", got, c.perSecond)
			})
		})
	}
}

func TestABacklogIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var limiter Limiter
		limiter.Set(Limits{BytesPerSecond: mib})
		admitted := 0
		for range 100 {
			if _, ok := limiter.TryReserve(mib, true); ok {
				admitted++
			}
		}
		require.Equal(t, 11, admitted)
		require.True(t, limiter.Congested(), "11 s of work is no congestion")
		delay, ok := limiter.TryReserve(0, false)
		require.True(t, ok && delay.IsZero(), "a request without data waits for bandwidth")

		start := time.Now()
		wait(t.Context(), limiter.Reserve(1<<40))
		require.Equal(t, MaxDelay, time.Since(start))
		time.Sleep(maxDebt)
		require.True(t, limiter.Reserve(4096).IsZero(), "the debt has no end")
	})
}

func TestANewLimitEndsAllDelays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var limiter Limiter
		var resumed atomic.Bool
		limiter.Set(Limits{BytesPerSecond: mib})
		limiter.Reserve(5*mib).Then(t.Context(), func() { resumed.Store(true) })
		limiter.Set(Limits{BytesPerSecond: mib})
		synctest.Wait()
		require.True(t, !resumed.Load(), "publishing the same limits ended a delay")
		limiter.Set(Limits{})
		synctest.Wait()
		require.True(t, resumed.Load() && !limiter.Active(), "the limit still holds")
	})
}

func TestNoLimitAllocatesNothing(t *testing.T) {
	var limiter Limiter
	require.Equal(t, 0.0, testing.AllocsPerRun(100, func() { limiter.Reserve(mib) }))
}

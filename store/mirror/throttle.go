package mirror

import (
	"time"

	"golang.org/x/time/rate"
)

const (
	// maxDelay bounds the wait of one write.
	maxDelay = 400 * time.Millisecond
	// burstBytes is the most that one write is charged for.
	burstBytes = 1 << 20
)

// throttle limits how fast writes add pending chunks. A nil throttle has no limit.
type throttle struct {
	limiter *rate.Limiter
	lifted  chan struct{}
}

func newThrottle(bytesPerSecond float64) *throttle {
	if bytesPerSecond == 0 {
		return nil
	}
	limiter := rate.NewLimiter(rate.Limit(bytesPerSecond), burstBytes)
	limiter.AllowN(time.Now(), burstBytes) // A burst in each pass would keep the last passes from shrinking.
	return &throttle{limiter: limiter, lifted: make(chan struct{})}
}

func (t *throttle) wait(addedBytes int64) {
	if t == nil || addedBytes == 0 {
		return
	}
	delay := t.limiter.ReserveN(time.Now(), int(min(addedBytes, burstBytes))).Delay()
	select {
	case <-time.After(min(delay, maxDelay)):
	case <-t.lifted:
	}
}

// lift ends all waits. Call it once.
func (t *throttle) lift() {
	if t != nil {
		close(t.lifted)
	}
}

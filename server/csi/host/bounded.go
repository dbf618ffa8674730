package host

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/singleflight"

	"stowage.dev/stowage/api"
)

// CallLimit limits a system call that returns at once unless the appliance is unreachable.
const CallLimit = 10 * time.Second

// ErrStuck is wrapped by the error of an operation that exceeded its timeout.
var ErrStuck = api.Errorf(api.CodeUnavailable, "check that the appliance is reachable")

var underWay singleflight.Group

// Bounded returns the result of work, or an error after the timeout. The work then continues in the background, and
// later calls with the same description wait for it instead of blocking another thread.
func Bounded[T any](description string, limit time.Duration, work func() (T, error)) (T, error) {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case result := <-underWay.DoChan(description, func() (any, error) { return work() }):
		return result.Val.(T), result.Err
	case <-timer.C:
		var none T
		return none, fmt.Errorf("%s did not finish within %v; %w", description, limit, ErrStuck)
	}
}

// Within is like Bounded, for work that returns only an error.
func Within(description string, limit time.Duration, work func() error) error {
	_, err := Bounded(description, limit, func() (struct{}, error) { return struct{}{}, work() })
	if err != nil && !errors.Is(err, ErrStuck) {
		err = fmt.Errorf("%s: %w", description, err)
	}
	return err
}

// Await polls until done returns true, and reports whether that happened before the timeout.
func Await(limit time.Duration, done func() bool) bool {
	deadline := time.Now().Add(limit)
	for pause := 10 * time.Millisecond; !done(); pause = min(2*pause, time.Second) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

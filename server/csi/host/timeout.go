package host

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/singleflight"

	"stowage.dev/stowage/api"
)

// CallTimeout limits a system call that returns at once unless the appliance is unreachable.
const CallTimeout = 10 * time.Second

// ErrTimeout is wrapped by the error of an operation that exceeded its timeout.
var ErrTimeout = api.Errorf(api.CodeUnavailable, "check that the appliance is reachable")

var inFlight singleflight.Group

// CallWithTimeout returns the result of work, or an error after the timeout. The work then continues in the background,
// and later calls with the same description wait for it instead of blocking another thread.
func CallWithTimeout[T any](description string, timeout time.Duration, work func() (T, error)) (T, error) {
	timer := time.NewTimer(timeout)
	defer timer.Stop()
	select {
	case result := <-inFlight.DoChan(description, func() (any, error) { return work() }):
		return result.Val.(T), result.Err
	case <-timer.C:
		var none T
		return none, fmt.Errorf("%s did not finish within %v; %w", description, timeout, ErrTimeout)
	}
}

// RunWithTimeout is like CallWithTimeout, for work that returns only an error.
func RunWithTimeout(description string, timeout time.Duration, work func() error) error {
	_, err := CallWithTimeout(description, timeout, func() (struct{}, error) { return struct{}{}, work() })
	if err != nil && !errors.Is(err, ErrTimeout) {
		err = fmt.Errorf("%s: %w", description, err)
	}
	return err
}

// Await polls until done returns true, and reports whether that happened before the timeout.
func Await(timeout time.Duration, done func() bool) bool {
	deadline := time.Now().Add(timeout)
	for pause := 10 * time.Millisecond; !done(); pause = min(2*pause, time.Second) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

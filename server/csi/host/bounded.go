package host

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/singleflight"

	"stowage.dev/stowage/api"
)

// CallLimit bounds a system call that returns at once while the appliance is there.
const CallLimit = 10 * time.Second

// ErrStuck is in the chain of the error of work that outlasted its limit.
var ErrStuck = api.Errorf(api.CodeUnavailable, "is the appliance away?")

var underWay singleflight.Group

// Bounded returns the result of work, or gives up on it after limit. Work that is given up goes on,
// and later calls with the same description wait for it instead of adding another stuck thread.
func Bounded[T any](description string, limit time.Duration, work func() (T, error)) (T, error) {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case result := <-underWay.DoChan(description, func() (any, error) { return work() }):
		return result.Val.(T), result.Err
	case <-timer.C:
		var none T
		return none, fmt.Errorf("%s did not end within %v; %w", description, limit, ErrStuck)
	}
}

// Within is Bounded for work that has no result.
func Within(description string, limit time.Duration, work func() error) error {
	_, err := Bounded(description, limit, func() (struct{}, error) { return struct{}{}, work() })
	if err != nil && !errors.Is(err, ErrStuck) {
		err = fmt.Errorf("%s: %w", description, err)
	}
	return err
}

// Await polls until holds returns true, and reports whether it did so within limit.
func Await(limit time.Duration, holds func() bool) bool {
	deadline := time.Now().Add(limit)
	for pause := 10 * time.Millisecond; !holds(); pause = min(2*pause, time.Second) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

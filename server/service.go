package server

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/report"
)

const (
	// firstAttemptWait bounds how long a service that is slow to start delays the ones after it.
	firstAttemptWait = 10 * time.Second
	firstRetryDelay  = 250 * time.Millisecond
	maxRetryDelay    = 30 * time.Second
)

// service is a part of the appliance that the others can do without. If it can't start, or ends early, the
// appliance reports that, keeps serving, and starts it again in the background.
type service struct {
	name      string // The name of the flag that turns it on.
	eventKind string
	port      *listener // If set, it is bound before each call of run.
	// If needed is set, the service is neither run nor reported on until that channel is closed.
	needed <-chan struct{}
	// run serves until ctx ends. It calls started once clients are served. If the service recovers from failures
	// by itself, run passes a function that returns its current failure, and otherwise nil.
	run func(ctx context.Context, started func(health func() error)) error

	mu      sync.Mutex // Guards the rest.
	failure error
	health  func() error
}

// Err says why the service is down, or returns nil.
func (s *service) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure == nil && s.health != nil {
		return s.health()
	}
	return s.failure
}

func (s *service) setState(failure error, health func() error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failure, s.health = failure, health
}

// startService keeps s running until the appliance stops. It returns after the first attempt to start it, or at once
// if s is not needed yet.
func (a *Appliance) startService(s *service, stopTimeout time.Duration) {
	ctx, cancel := context.WithCancel(context.Background())
	attempted, ended := make(chan struct{}), make(chan error, 1)
	go func() { ended <- a.supervise(ctx, s, sync.OnceFunc(func() { close(attempted) })) }()
	a.parts = append(a.parts, part{"--" + s.name, stopTimeout, func(context.Context) error {
		cancel()
		return <-ended
	}})
	select {
	case <-attempted:
	case <-time.After(firstAttemptWait):
	}
}

// supervise returns the error, if any, with which a running service stopped when ctx ended.
func (a *Appliance) supervise(ctx context.Context, s *service, attempted func()) error {
	if s.needed != nil {
		attempted()
		select {
		case <-s.needed:
		case <-ctx.Done():
			return nil
		}
	}
	s.setState(fmt.Errorf("--%s is still starting", s.name), nil)
	a.servicesMu.Lock()
	a.services = append(a.services, s)
	a.servicesMu.Unlock()
	reported := false // An outage is one event, however many attempts it takes.
	for delay := firstRetryDelay; ; delay = min(2*delay, maxRetryDelay) {
		running := false
		err := a.runOnce(ctx, s, func(health func() error) {
			s.setState(nil, health)
			if reported {
				a.events.Record(ctx, api.Event{Kind: "service.recovered", Message: "--" + s.name + " is running again"})
			}
			running, reported = true, false
			attempted()
		})
		switch {
		case ctx.Err() != nil && running:
			return err
		case ctx.Err() != nil:
			return nil
		}
		err = fmt.Errorf("--%s is not running: %w", s.name, err)
		s.setState(err, nil)
		if !reported {
			reported = true
			a.events.Record(ctx, api.Event{Severity: api.SeverityError, Kind: s.eventKind,
				Message: err.Error() + ". Stowage serves everything else, and keeps trying"})
		}
		attempted()
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(delay):
		}
	}
}

func (a *Appliance) runOnce(ctx context.Context, s *service, started func(health func() error)) error {
	if s.port != nil {
		if err := a.ensureBound(ctx, s.port); err != nil {
			return err
		}
	}
	return s.run(ctx, started)
}

// serviceAlarms returns an alarm for each service that is down.
func (a *Appliance) serviceAlarms() (alarms []report.Alarm) {
	errs := a.serviceErrors()
	for _, name := range slices.Sorted(maps.Keys(errs)) {
		if err := errs[name]; err != nil {
			alarms = append(alarms, report.Alarm{Severity: api.SeverityError, Message: err.Error()})
		}
	}
	return alarms
}

// serviceErrors returns, for each service that is turned on, why it is down, or nil.
func (a *Appliance) serviceErrors() map[string]error {
	a.servicesMu.Lock()
	defer a.servicesMu.Unlock()
	errs := map[string]error{}
	for _, s := range a.services {
		errs[s.name] = s.Err()
	}
	return errs
}

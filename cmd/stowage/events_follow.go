package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/api/client"
)

const (
	followWaitSeconds = 30 // Below the minute after which a reverse proxy usually gives up.
	// followEvery is the shortest time between two calls, which applies in a flood and while the appliance is away.
	followEvery = 250 * time.Millisecond
)

// followEvents prints events, which are the newest that filter selects, and then each new one until the user
// interrupts it. It carries on across a restart of the appliance.
func (s *session) followEvents(filter api.EventFilter, events []api.Event) error {
	ticker := time.NewTicker(followEvery)
	defer ticker.Stop()
	filter.WaitSeconds = followWaitSeconds
	for away := false; ; {
		for _, event := range events {
			if err := s.printEventLine(event); err != nil {
				return err
			}
			filter.After = event.ID
		}
		select {
		case <-s.ctx.Done():
			return nil
		case <-ticker.C:
		}
		newest, err := client.All(func(paging api.Paging) (api.Page[api.Event], error) {
			filter.Paging = paging
			return s.client.Events(s.ctx, filter)
		})
		switch code := api.CodeOf(err); {
		case err == nil:
			slices.Reverse(newest)
			events, away = newest, false
			continue
		case slices.Contains([]api.Code{api.CodeUnauthenticated, api.CodeForbidden, api.CodeNotFound, api.CodeInvalid},
			code):
			return err
		case !away && s.ctx.Err() == nil:
			s.notef("Trying again until the appliance answers: %v", err)
		}
		events, away = nil, true
	}
}

// printEventLine prints an event at once. In JSON, each event is an object on a line of its own.
func (s *session) printEventLine(event api.Event) error {
	line := fmt.Sprintf("%s  %-7s  %s", formatTime(event.Time), event.Severity, event.Message)
	if event.Token != "" {
		line += " (token " + event.Token + ")"
	}
	if s.format == formatJSON {
		text, err := json.Marshal(event)
		if err != nil {
			return err
		}
		line = string(text)
	}
	_, err := fmt.Fprintln(s.stdout, safe(line))
	return err
}

package transfer

import (
	"context"
	"sync"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/scope"
)

// How many imports, and how many exports, can be in progress. A transfer lasts as long as its client likes, so one
// scope may not take all.
const (
	maxTransfers        = 16
	maxTransfersOfScope = 4
)

// slots counts the imports or the exports that are in progress.
type slots struct {
	what string

	mu      sync.Mutex // Guards the rest.
	total   int
	byScope map[string]int
}

func newSlots(what string) *slots { return &slots{what: what, byScope: map[string]int{}} }

// take takes a slot for the caller of ctx, or fails at once.
func (s *slots) take(ctx context.Context) (release func(), err error) {
	const advice = "are in progress, which is the limit; try again when one has ended"
	caller := scope.Of(ctx).String()
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.total == maxTransfers:
		return nil, api.Errorf(api.CodeBusy, "%d %s %s", maxTransfers, s.what, advice)
	case caller != "" && s.byScope[caller] == maxTransfersOfScope:
		return nil, api.Errorf(api.CodeBusy, "%d %s of %s %s", maxTransfersOfScope, s.what, caller, advice)
	}
	s.total++
	s.byScope[caller]++
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.total--
		if s.byScope[caller]--; s.byScope[caller] == 0 {
			delete(s.byScope, caller)
		}
	}, nil
}

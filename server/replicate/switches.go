package replicate

import (
	"maps"
	"sync"
)

// plannedSwitch is what one end says of a group's planned switch. Each request has a random ID.
type plannedSwitch struct {
	request string // The one that this replica asks for.
	refused string // The one that this source could not carry out.
	refusal string // Why it could not.
}

// switches holds the planned switches by group. It is not stored: a request ends with the job that has made it.
type switches struct {
	mu      sync.Mutex // Guards byGroup.
	byGroup map[string]plannedSwitch
}

func (s *switches) of(group string) plannedSwitch {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byGroup[group]
}

func (s *switches) update(group string, edit func(*plannedSwitch)) plannedSwitch {
	s.mu.Lock()
	defer s.mu.Unlock()
	planned := s.byGroup[group]
	edit(&planned)
	s.byGroup[group] = planned
	return planned
}

func (s *switches) forget(isGone func(group string) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.byGroup, func(group string, _ plannedSwitch) bool { return isGone(group) })
}

package writecache

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// maxNamed bounds the initiators that the faults name. Beyond it, more initiators are faulted, and never fewer.
const maxNamed = 4096

const everyInitiator = "every initiator"

// ErrWritesLost is wrapped by the error that reports a new fault.
var ErrWritesLost = errors.New("the disk may have lost acknowledged writes")

// faults says which initiators get errors.
type faults struct {
	ByInitiator map[string]cause `json:"faults,omitempty"`
	All         *faultAll        `json:"fault_all,omitempty"`
}

type cause struct {
	Reason string    `json:"reason"`
	Since  time.Time `json:"since"`
}

func newCause(reason string) cause { return cause{reason, time.Now().UTC().Truncate(time.Second)} }

// faultAll faults every initiator, known or not, except those that have logged out since.
type faultAll struct {
	cause
	Except []string `json:"except,omitempty"`
}

func (f *faults) empty() bool { return len(f.ByInitiator) == 0 && f.All == nil }

func (f *faults) affect(initiator string) bool {
	_, named := f.ByInitiator[initiator]
	return named || f.All != nil && !slices.Contains(f.All.Except, initiator)
}

// add faults an initiator. One that is faulted already keeps its first cause.
func (f *faults) add(initiator string, why cause) {
	switch _, named := f.ByInitiator[initiator]; {
	case named:
	case len(f.ByInitiator) >= maxNamed:
		f.All = &faultAll{cause: why}
	case f.ByInitiator == nil:
		f.ByInitiator = map[string]cause{initiator: why}
	default:
		f.ByInitiator[initiator] = why
	}
}

func (f *faults) clear(initiator string) {
	delete(f.ByInitiator, initiator)
	if f.affect(initiator) && len(f.All.Except) < maxNamed {
		f.All.Except = append(f.All.Except, initiator)
	}
}

func (f *faults) merge(other faults) {
	if other.All != nil {
		f.All = other.All
	}
	for initiator, why := range other.ByInitiator {
		f.add(initiator, why)
	}
}

func (f *faults) list() (list []Fault) {
	if f.All != nil {
		list = append(list, Fault{Reason: f.All.Reason, Since: f.All.Since})
	}
	for _, initiator := range slices.Sorted(maps.Keys(f.ByInitiator)) {
		why := f.ByInitiator[initiator]
		list = append(list, Fault{Initiator: initiator, Reason: why.Reason, Since: why.Since})
	}
	return list
}

// Explain returns an error that says who is faulted, why, and what to do. There must be at least one fault.
func Explain(faults []Fault) error {
	if faults[0].Initiator == "" {
		return faultError(everyInitiator, faults[0].Reason)
	}
	initiators := make([]string, len(faults))
	for i, fault := range faults {
		initiators[i] = fault.Initiator
	}
	return faultError(describe(initiators), faults[0].Reason)
}

// faultError reports a new fault. The who argument is empty if no initiator was using the disk.
func faultError(who, reason string) error {
	if who == "" {
		return fmt.Errorf("%s, while no initiator was using the disk", reason)
	}
	return fmt.Errorf("%w, because %s; I/O from %s fails until it has logged out on all paths: unmount the disk "+
		"there, log out, log in again, and check the filesystem", ErrWritesLost, reason, who)
}

// describe names a few initiators, and counts the rest.
func describe(initiators []string) string {
	const shown = 3
	if more := len(initiators) - shown; more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(initiators[:shown], ", "), more)
	}
	return strings.Join(initiators, " and ")
}

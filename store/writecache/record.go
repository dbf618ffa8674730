package writecache

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

const (
	formatVersion = 1
	// maxDisconnected bounds the sessions that are remembered after they lost their connection without a logout.
	maxDisconnected = 256
)

// ErrNewer means that a later release of Stowage wrote the record.
var ErrNewer = errors.New("the record of the write cache has a newer format")

// record is what is stored of a disk's write cache.
type record struct {
	Version int `json:"version"`
	// Writeback is the mode in effect. While it is false, a session may have been told that there is no cache.
	Writeback bool        `json:"writeback,omitempty"`
	Sessions  []sessionID `json:"sessions,omitempty"` // Those that have not logged out, oldest first.
	Dirty     *dirtyMark  `json:"dirty,omitempty"`
	faults
}

type sessionID struct {
	Initiator string `json:"initiator"`
	ISID      string `json:"isid"`
}

// dirtyMark says that the page cache of one boot of one host may hold acknowledged writes.
type dirtyMark struct {
	BootID     string   `json:"boot_id"`
	Initiators []string `json:"initiators"`
}

// normalize returns the form of an iSCSI name that the record uses. Such names ignore letter case.
func normalize(initiator string) string { return strings.ToLower(initiator) }

func sortedSet(names []string) []string {
	slices.Sort(names)
	return slices.Compact(names)
}

func (r *record) removeSessions(selected func(sessionID) bool) {
	r.Sessions = slices.DeleteFunc(r.Sessions, selected)
}

// releaseIfLoggedOut ends the fault of an initiator that has no session left, and takes it off the dirty mark.
func (r *record) releaseIfLoggedOut(initiator string) {
	if slices.ContainsFunc(r.Sessions, func(id sessionID) bool { return id.Initiator == initiator }) {
		return
	}
	r.clear(initiator)
	if r.Dirty != nil {
		r.Dirty.Initiators = slices.DeleteFunc(r.Dirty.Initiators, func(name string) bool { return name == initiator })
	}
}

func encode(r *record) []byte {
	r.Version = formatVersion
	data, _ := json.Marshal(r) // Every field can be encoded.
	return append(data, '\n')
}

// decode fails only for a newer format. A damaged record may have held faults, so it faults every initiator.
func decode(data []byte) (r record, intact bool, err error) {
	if data == nil {
		return record{}, true, nil
	}
	err = json.Unmarshal(data, &r) // It fills in the version even if other fields have changed their type.
	switch {
	case r.Version > formatVersion:
		return record{}, false, fmt.Errorf("%w: it has version %d, and this release reads up to %d; upgrade Stowage",
			ErrNewer, r.Version, formatVersion)
	case err != nil || r.Version < 1:
		damaged := &faultAll{cause: newCause("the record of its write cache is damaged")}
		return record{faults: faults{All: damaged}}, false, nil
	}
	return r, true, nil
}

// load returns the stored record with the spooled faults added, and whether storage holds exactly that.
func load(options Options) (r record, current bool, err error) {
	data, err := options.Storage.Load()
	if err == nil {
		r, current, err = decode(data)
	}
	if err != nil {
		return record{}, false, err
	}
	spooled, err := options.Spool.get(options.ID)
	r.merge(spooled)
	return r, current && spooled.empty(), err
}

// Status describes a disk's write cache.
type Status struct {
	Writeback bool     // Writeback is in effect.
	Dirty     bool     // The page cache may hold acknowledged writes.
	LoggedIn  []string // The initiators that have not logged out, whether connected or not.
	Faults    []Fault
}

// Fault says that an initiator may have lost acknowledged writes.
type Fault struct {
	Initiator string // Empty for every initiator that has not logged out since.
	Reason    string // It completes "the disk may have lost writes, because ...".
	Since     time.Time
}

func (r *record) status() Status {
	status := Status{Writeback: r.Writeback, Dirty: r.Dirty != nil, Faults: r.list()}
	for _, id := range r.Sessions {
		status.LoggedIn = append(status.LoggedIn, id.Initiator)
	}
	status.LoggedIn = sortedSet(status.LoggedIn)
	return status
}

// Inspect returns the status of a disk that is not open, and changes nothing. Only [Open] can tell whether the
// writes of a dirty disk were lost.
func Inspect(options Options) (Status, error) {
	r, _, err := load(options)
	r.chooseMode(options.Writeback)
	return r.status(), err
}

// chooseMode puts the mode that the administrator wants into effect, as far as the sessions allow.
func (r *record) chooseMode(wantWriteback bool) {
	r.Writeback = modeInEffect(wantWriteback, r.Writeback, len(r.Sessions))
}

// WithMode returns the status that a disk has once the administrator has chosen this mode.
func (s Status) WithMode(wantWriteback bool) Status {
	s.Writeback = modeInEffect(wantWriteback, s.Writeback, len(s.LoggedIn))
	return s
}

func modeInEffect(wantWriteback, isWriteback bool, loggedIn int) (writeback bool) {
	return wantWriteback && (isWriteback || loggedIn == 0)
}

package api

import "time"

// CacheMode says when a block volume acknowledges a write.
type CacheMode string

// The cache modes.
const (
	// CacheWritethrough acknowledges a write once it is durable. It is the default.
	CacheWritethrough CacheMode = "writethrough"
	// CacheWriteback acknowledges a write from the appliance's memory, and makes it durable at the next flush.
	CacheWriteback CacheMode = "writeback"
)

// CleanCacheMode validates a cache mode, and returns it in lower case.
func CleanCacheMode(typed CacheMode) (CacheMode, error) {
	mode := CacheMode(Fold(string(typed)))
	if mode != CacheWritethrough && mode != CacheWriteback {
		return "", invalid("cache", "%.40q is not a cache mode; use writethrough or writeback", typed)
	}
	return mode, nil
}

// WriteCache describes a block volume's write cache.
type WriteCache struct {
	Mode     CacheMode `json:"mode" doc:"The mode that was chosen: writethrough or writeback."`
	InEffect CacheMode `json:"in_effect" doc:"Writeback takes effect once every initiator has logged out."`
	Pending  string    `json:"pending,omitempty" doc:"Why the chosen mode is not in effect."`
	LoggedIn []string  `json:"logged_in,omitempty" doc:"The initiators that have not logged out, connected or not."`
	Faults   []Fault   `json:"faults,omitempty"`
}

// Fault says that an initiator may have lost acknowledged writes, so that its I/O fails.
type Fault struct {
	Initiator string    `json:"initiator,omitempty" doc:"Empty for every initiator that has not logged out since."`
	Reason    string    `json:"reason"`
	Since     time.Time `json:"since"`
}

// CacheMode returns the cache mode that was chosen for a block volume, or "" for a file volume.
func (v Volume) CacheMode() CacheMode {
	if v.Cache == nil {
		return ""
	}
	return v.Cache.Mode
}

// Faults returns the initiators whose I/O fails because they may have lost acknowledged writes.
func (v Volume) Faults() []Fault {
	if v.Cache == nil {
		return nil
	}
	return v.Cache.Faults
}

// FaultRestored is the reason of the fault that a successful restore gives the initiators that had not logged out.
const FaultRestored = "it was restored to a snapshot"

// ProblemNotRestored is in the problem of a volume whose restore has failed.
const ProblemNotRestored = "it could not be restored, and is as it was"

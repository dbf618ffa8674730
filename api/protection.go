package api

import "time"

// ProtectionMethod is a way to keep a volume's data safe.
type ProtectionMethod string

// The methods.
const (
	BySnapshot ProtectionMethod = "snapshot"
	ByBackup   ProtectionMethod = "backup"
	ByReplica  ProtectionMethod = "replica"
)

// RecoveryPoint is a complete copy from which a volume can be recovered.
type RecoveryPoint struct {
	Method ProtectionMethod `json:"method"`
	Name   string           `json:"name" doc:"The snapshot's name, the backup's target, or the replica's peer."`
	Time   time.Time        `json:"time" doc:"The point in time that it holds."`
}

// Protection says when a volume was last protected, and how.
type Protection struct {
	Latest    []RecoveryPoint `json:"latest,omitempty" doc:"The newest of each method, and the newest of all first."`
	Schedules []string        `json:"schedules,omitempty" doc:"The schedules that cover it, except paused ones."`
}

// None reports whether the volume has no copy, and no schedule will make one.
func (p Protection) None() bool { return len(p.Latest) == 0 && len(p.Schedules) == 0 }

// String describes a recovery point without its time, as in `backup to "offsite"`.
func (p RecoveryPoint) String() string {
	switch p.Method {
	case ByBackup:
		return `backup to "` + p.Name + `"`
	case ByReplica:
		return `replica on "` + p.Name + `"`
	}
	return string(p.Method) + ` "` + p.Name + `"`
}

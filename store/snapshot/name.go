package snapshot

import "time"

// TimeInName formats a time, in UTC, for the name of a snapshot. Schedules, backups, replications and snapshots that
// were given no name all use it, so that their names read alike in one list.
func TimeInName(t time.Time) string { return t.UTC().Format("2006-01-02_150405") }

// Package retention decides which snapshots, backups or replicas' snapshots a policy keeps. It deletes nothing.
package retention

import (
	"slices"
	"time"

	"stowage.dev/stowage/api"
)

// Expired returns the copies of one volume that policy does not keep, the oldest first. It chooses as recent
// versions of restic do, where a rule that has counts left over also keeps the oldest copy. The newest copy never
// expires, and nor does any under the zero policy.
//
// Hours, days, weeks and months are those of now's location. Copies that are dated after now were made under a clock
// that has since been set back. They are judged apart from the others, so that they cannot displace what is made now.
func Expired[Copy any](copies []Copy, madeAt func(Copy) time.Time, policy api.Retention, now time.Time) []Copy {
	if policy == (api.Retention{}) {
		return nil
	}
	sorted := slices.SortedStableFunc(slices.Values(copies), func(a, b Copy) int {
		return madeAt(a).Compare(madeAt(b))
	})
	times, past := make([]time.Time, len(sorted)), 0
	for i, c := range sorted {
		if times[i] = madeAt(c).In(now.Location()); !times[i].After(now) {
			past++
		}
	}
	var expired []Copy
	for i, keep := range append(kept(times[:past], policy), kept(times[past:], policy)...) {
		if !keep {
			expired = append(expired, sorted[i])
		}
	}
	return expired
}

// kept says for each of times, which ascend, whether a rule keeps it.
func kept(times []time.Time, policy api.Retention) []bool {
	keep := make([]bool, len(times))
	apply := func(count int, samePeriod func(a, b time.Time) bool) {
		for i := len(times) - 1; i >= 0 && count > 0; i-- {
			if i == 0 || i == len(times)-1 || !samePeriod(times[i], times[i+1]) {
				keep[i] = true
				count--
			}
		}
	}
	apply(policy.Last, func(_, _ time.Time) bool { return false })
	apply(policy.Hourly, sameHour)
	apply(policy.Daily, sameDay)
	apply(policy.Weekly, sameWeek)
	apply(policy.Monthly, sameMonth)
	return keep
}

func sameMonth(a, b time.Time) bool { return a.Year() == b.Year() && a.Month() == b.Month() }
func sameDay(a, b time.Time) bool   { return sameMonth(a, b) && a.Day() == b.Day() }
func sameHour(a, b time.Time) bool  { return sameDay(a, b) && a.Hour() == b.Hour() }

func sameWeek(a, b time.Time) bool {
	yearA, weekA := a.ISOWeek()
	yearB, weekB := b.ISOWeek()
	return yearA == yearB && weekA == weekB
}

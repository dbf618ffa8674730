package retention_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/retention"
)

func parse(text string) time.Time {
	at, err := time.Parse("2006-01-02T15:04", text)
	if err != nil {
		panic(err)
	}
	return at
}

func TestWhatEachRuleKeeps(t *testing.T) {
	// 2027-01-03 is a Sunday, in the last ISO week of 2026.
	all := strings.Fields(`2026-11-02T08:00 2026-11-30T08:00 2026-12-27T08:00 2026-12-31T08:00 2027-01-03T08:00
		2027-01-03T23:10 2027-01-04T00:10 2027-01-04T09:10 2027-01-04T09:50`)
	now := parse("2027-02-01T00:00")
	for _, c := range []struct {
		policy api.Retention
		now    time.Time
		kept   []int
	}{
		{api.Retention{}, now, []int{0, 1, 2, 3, 4, 5, 6, 7, 8}},
		{api.Retention{Last: 2}, now, []int{7, 8}},
		{api.Retention{Hourly: 3}, now, []int{5, 6, 8}},
		{api.Retention{Daily: 3}, now, []int{3, 5, 8}},
		{api.Retention{Daily: 3}, now.In(time.FixedZone("", 3600)), []int{3, 4, 8}},
		{api.Retention{Weekly: 3}, now, []int{2, 5, 8}},
		{api.Retention{Monthly: 3}, now, []int{1, 3, 8}},
		{api.Retention{Monthly: 4}, now, []int{0, 1, 3, 8}},        // A count is left for the oldest.
		{api.Retention{Last: 1, Daily: 2}, now, []int{5, 8}},       // The rules overlap, and do not add up.
		{api.Retention{Last: 2}, parse(all[3]), []int{2, 3, 7, 8}}, // The clock was set back.
	} {
		shuffled := slices.Concat(all[4:], all[:4])
		expired := retention.Expired(shuffled, parse, c.policy, c.now)
		var kept []int
		for i, at := range all {
			if !slices.Contains(expired, at) {
				kept = append(kept, i)
			}
		}
		if !slices.Equal(kept, c.kept) || !slices.IsSorted(expired) {
			t.Errorf("%v at %v keeps %v, want %v; expired: %v", c.policy, c.now, kept, c.kept, expired)
		}
	}
}

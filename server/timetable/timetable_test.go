package timetable_test

import (
	"strings"
	"testing"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/timetable"
)

const layout = "2006-01-02T15:04Z07:00"

func at(t *testing.T, text string) time.Time {
	parsed, err := time.Parse(layout, text)
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

func parse(t *testing.T, spec timetable.Spec) *timetable.Timetable {
	t.Helper()
	table, err := timetable.Parse(spec)
	if err != nil {
		t.Fatal(err)
	}
	return table
}

func TestDueTimes(t *testing.T) {
	for name, c := range map[string]struct{ every, cron, zone, times string }{
		"an interval does not drift": {"1h", "", "", "2027-01-01T09:17Z 2027-01-01T10:00Z 2027-01-01T11:00Z"},
		"days, as people type them":  {" 1 D\r\n", "", "", "2027-01-01T09:17Z 2027-01-02T00:00Z"},
		"a skipped time runs an hour later": {"", "30 2 * * *", "Europe/Berlin",
			"2027-03-27T02:30+01:00 2027-03-28T03:30+02:00 2027-03-29T02:30+02:00"},
		"a skipped time that meets another runs once": {"", "0 2,3 * * *", "Europe/Berlin",
			"2027-03-28T01:00+01:00 2027-03-28T03:00+02:00 2027-03-29T02:00+02:00"},
		"a repeated time runs once": {"", "30 2 * * *", "europe/berlin",
			"2027-10-30T02:30+02:00 2027-10-31T02:30+02:00 2027-11-01T02:30+01:00"},
		"nor is it due again in the repeated hour": {"", "30 2 * * *", "Europe/Berlin",
			"2027-10-31T02:10+01:00 2027-11-01T02:30+01:00"},
		"an hourly line runs in both hours": {"", "30 * * * *", "America/New_York",
			"2027-11-07T00:30-04:00 2027-11-07T01:30-04:00 2027-11-07T01:30-05:00 2027-11-07T02:30-05:00"},
		"and loses no hour in spring": {"", "@hourly", "america/new_york",
			"2027-03-14T01:00-05:00 2027-03-14T03:00-04:00 2027-03-14T04:00-04:00"},
		"a day without a midnight": {"", "@DAILY", "America/Sao_Paulo",
			"2018-11-03T00:00-03:00 2018-11-04T01:00-02:00 2018-11-05T00:00-02:00"},
		"a shift of half an hour": {"", "15 2 * * *", "Australia/Lord_Howe",
			"2027-10-02T02:15+10:30 2027-10-03T02:45+11:00 2027-10-04T02:15+11:00"},
		"a zone in the line": {"", "\uFEFFCRON_TZ=Asia/Kolkata  0\t9 * * MON-FRI\r\n", "",
			"2027-01-01T09:00+05:30 2027-01-04T09:00+05:30"},
		"Sunday is also 7": {"", "0 0 * * 6-7", "utc",
			"2027-01-01T00:00Z 2027-01-02T00:00Z 2027-01-03T00:00Z 2027-01-09T00:00Z"},
		"leap days": {"", "0 0 29 2 *", "", "2092-02-29T00:00Z 2096-02-29T00:00Z 2104-02-29T00:00Z"},
	} {
		table := parse(t, timetable.Spec{Every: c.every, Cron: c.cron, TimeZone: c.zone})
		times := strings.Fields(c.times)
		for i, want := range times[1:] {
			if got := table.Next(at(t, times[i])); !got.Equal(at(t, want)) {
				t.Errorf("%s: after %s comes %s, want %s", name, times[i], got.In(table.Zone).Format(layout), want)
			}
		}
	}
}

func TestAClockThatIsSetBack(t *testing.T) {
	daily, due := parse(t, timetable.Spec{Cron: "0 2 * * *"}), "2027-01-02T02:00Z"
	for now, want := range map[string]string{
		"2027-01-01T09:00Z": due,
		"2027-01-01T01:58Z": due, // The run at 02:00 has happened already.
		"2026-12-31T20:00Z": "2027-01-01T02:00Z",
		"2020-01-01T01:58Z": "2020-01-01T02:00Z",
		"2027-03-01T00:00Z": due, // It is still to be made up.
	} {
		if got := daily.Rewind(at(t, due), at(t, now)); !got.Equal(at(t, want)) {
			t.Errorf("at %s the next run is at %s, want %s", now, got, want)
		}
	}
}

func TestBadInputIsRefusedWithAnExample(t *testing.T) {
	refused := func(spec timetable.Spec, example string) {
		_, err := timetable.Parse(spec)
		if api.CodeOf(err) != api.CodeInvalid || !strings.Contains(err.Error(), example) {
			t.Errorf("%+v: %v", spec, err)
		}
	}
	for _, line := range []string{
		"", "daily", "* * * *", "0 0 2 * * *", "61 * * * *", "0 0 30 2 *", "*/0 * * * *", ", * * * *", "0 0 * * 8",
		"@every 1h", "@reboot", "TZ=UTC", "0 2 * * * /bin/true",
	} {
		refused(timetable.Spec{Cron: line}, `"30 2 * * *"`)
	}
	for _, every := range []string{"5", "0s", "-1h", "10ms", "400d", "hourly"} {
		refused(timetable.Spec{Every: every}, "15m, 1h or 7d")
	}
	for _, zone := range []string{"Berlin", "local", "+02:00", "Europe"} {
		refused(timetable.Spec{Every: "1h", TimeZone: zone}, "Europe/Berlin")
	}
	refused(timetable.Spec{Every: "1h", Cron: "@daily"}, "either")
}

func FuzzParse(f *testing.F) {
	f.Add("", "*/15 1-5 1,31 jan-jun 5-7", "Europe/Berlin", uint32(1_800_000_000))
	f.Add("90m", "", "", uint32(0))
	f.Fuzz(func(t *testing.T, every, line, zone string, seconds uint32) {
		table, err := timetable.Parse(timetable.Spec{Every: every, Cron: line, TimeZone: zone})
		if err != nil {
			return
		}
		now := time.Unix(int64(seconds), 0)
		if next := table.Next(now); !next.After(now) || !parse(t, table.Spec).Next(now).Equal(next) {
			t.Errorf("after %s comes %s, or its standard form %+v differs", now, next, table.Spec)
		}
	})
}

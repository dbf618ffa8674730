package timetable

import (
	"errors"
	"strings"
	"time"

	"github.com/robfig/cron/v3"

	"stowage.dev/stowage/server/report"
)

const allHours = 1<<24 - 1

// cronLine finds the instants at which a zone's clocks match a cron line. The library skips a time that daylight
// saving removes and repeats one that it doubles, so it is given only wall-clock times, represented as UTC.
type cronLine struct {
	readings *cron.SpecSchedule
	zone     *time.Location
}

func parseCron(line string, zone *time.Location) (func(time.Time) time.Time, error) {
	readings, err := parseFields(line)
	if err != nil {
		return nil, report.Invalid("cron", `%.80q is not a cron line: %.200v; give the minute, hour, `+
			`day of the month, month and day of the week, such as "30 2 * * *" for 02:30 each day`, line, err)
	}
	return cronLine{readings, zone}.next, nil
}

func parseFields(line string) (*cron.SpecSchedule, error) {
	if strings.HasPrefix(line, "@every") {
		return nil, errors.New("that is an interval")
	}
	parsed, err := cron.ParseStandard(withSundayAsZero(line))
	if err != nil {
		return nil, err
	}
	readings := parsed.(*cron.SpecSchedule) // Only @every gives another type.
	readings.Location = time.UTC
	beforeALeapDay := time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)
	if readings.Minute == 0 || readings.Hour == 0 || readings.Next(beforeALeapDay).IsZero() {
		return nil, errors.New("no date matches it")
	}
	return readings, nil
}

// withSundayAsZero rewrites the day of the week 7, which crontab(5) allows and the library does not.
func withSundayAsZero(line string) string {
	start := strings.LastIndex(line, " ") + 1
	days := strings.Split(line[start:], ",")
	for i, item := range days {
		first, last, isRange := strings.Cut(item, "-")
		if item == "7" || item == "7-7" {
			days[i] = "0"
		} else if isRange && (last == "7" || last == "sun" && first != "sun") {
			days[i] = first + "-6,0"
		}
	}
	return line[:start] + strings.Join(days, ",")
}

func (c cronLine) next(after time.Time) time.Time {
	offset := c.offsetAt(after)
	reading := c.readings.Next(after.UTC().Add(offset))
	// A line for every hour follows elapsed time, and so also runs in an hour that the clocks repeat.
	everyHour := c.readings.Hour&allHours == allHours
	if at := reading.Add(-offset); everyHour && at.After(after) && at.Sub(after) <= time.Hour {
		return at
	}
	for ; !reading.IsZero(); reading = c.readings.Next(reading) {
		if at := c.firstInstant(reading); at.After(after) {
			return at
		}
	}
	// The library looks five years ahead, which misses only the leap day after 2096.
	return c.next(after.AddDate(4, 0, 0))
}

// firstInstant returns when the clocks first show a reading. If they skip it, it returns when they would have.
func (c cronLine) firstInstant(reading time.Time) time.Time {
	before, later := c.offsetAt(reading.Add(-day)), c.offsetAt(reading.Add(day))
	if c.offsetAt(reading.Add(-before)) != before && c.offsetAt(reading.Add(-later)) == later {
		return reading.Add(-later)
	}
	return reading.Add(-before)
}

func (c cronLine) offsetAt(at time.Time) time.Duration {
	_, seconds := at.In(c.zone).Zone()
	return time.Duration(seconds) * time.Second
}

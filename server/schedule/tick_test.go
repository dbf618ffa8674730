package schedule_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/schedule"
	. "stowage.dev/stowage/server/storage/storagetest"
)

func TestARestartRepeatsNoRunAndMakesUpOneThatWasMissed(t *testing.T) {
	simulate(t, "db", func(t *testing.T, w *world) {
		w.create(api.ScheduleSettings{})
		w.pass(29 * time.Minute)
		w.requireTimes("db", "")
		w.pass(time.Minute)
		before := w.show()
		w.restartAfter(time.Minute)
		Equal(t, w.show(), before)
		w.requireTimes("db", "4T01:00")

		w.restartAfter(50 * time.Hour)
		w.pass(time.Minute)
		w.pass(58 * time.Minute)
		w.requireTimes("db", "4T01:00 6T03:01 6T04:00")
		Equal(t, w.countEvents("schedule.overdue"), 1)
	})
}

func TestARunThatAStopInterruptsIsMadeUp(t *testing.T) {
	simulate(t, "db", func(t *testing.T, w *world) {
		w.create(api.ScheduleSettings{})
		w.gate = make(chan struct{})
		w.pass(30 * time.Minute)
		w.gate = nil
		w.restartAfter(time.Minute)
		w.requireTimes("db", "4T01:01")
		Equal(t, w.countEvents("schedule.failed"), 0)
	})
}

// Users of Longhorn found that scheduled runs had silently never happened (longhorn#3299).
func TestASlowRunIsNeverOverlappedAndMakesTheNextOverdue(t *testing.T) {
	simulate(t, "db", func(t *testing.T, w *world) {
		w.create(api.ScheduleSettings{})
		w.gate = make(chan struct{})
		w.pass(30 * time.Minute)
		Refused(t, ErrOf(w.Run(t.Context(), admin, "s")), api.CodeBusy, "running already")
		w.pass(time.Hour + schedule.OverdueAfter)
		Equal(t, w.show().Overdue, false)
		w.passHours(3)
		Equal(t, []any{w.show().Overdue, w.countEvents("schedule.overdue"), w.mostCopying}, []any{true, 1, 1})
		if alarms := w.Alarms(); len(alarms) != 1 || !strings.Contains(alarms[0].Message, "still running") {
			t.Errorf("the alarms are %v", alarms)
		}

		close(w.gate)
		synctest.Wait()
		w.pass(time.Minute)
		w.pass(time.Minute)
		w.requireTimes("db", "4T05:10 4T05:11")
		Equal(t, len(w.Alarms()), 0)
	})
}

func TestAScheduleIsOverdueEvenIfNothingTicks(t *testing.T) {
	simulate(t, "db", func(t *testing.T, w *world) {
		w.create(api.ScheduleSettings{})
		w.now = w.now.Add(time.Hour)
		Equal(t, w.show().Condition(), "overdue")
	})
}

func TestAClockThatJumpsAheadAndBackCostsNoRunAndNoNewSnapshot(t *testing.T) {
	for _, restart := range []bool{false, true} {
		simulate(t, "db", func(t *testing.T, w *world) {
			const jump = 20 * 24 * time.Hour
			w.create(api.ScheduleSettings{Keep: api.Retention{Last: 2}})
			w.pass(jump)
			w.passHours(1)
			w.requireTimes("db", "24T00:30 24T01:30")
			if restart {
				w.restartAfter(-jump)
			} else {
				w.pass(-jump)
			}
			w.passHours(3)
			w.requireTimes("db", "24T00:30 24T01:30 4T03:30 4T04:30")
		})
	}
}

func TestASmallCorrectionOfTheClockRepeatsNoRun(t *testing.T) {
	simulate(t, "db", func(t *testing.T, w *world) {
		w.create(api.ScheduleSettings{})
		w.pass(30 * time.Minute)
		w.pass(-time.Minute)
		w.pass(2 * time.Minute)
		w.requireTimes("db", "4T01:00")
	})
}

func TestANightlyScheduleRunsOnceOnEachDayThatDaylightSavingChanges(t *testing.T) {
	for start, want := range map[time.Time]string{
		time.Date(2027, time.March, 26, 12, 30, 0, 0, time.UTC):   "27T01:30 28T01:30 29T00:30",
		time.Date(2027, time.October, 29, 12, 30, 0, 0, time.UTC): "30T00:30 31T00:30 1T01:30",
	} {
		simulate(t, "db", func(t *testing.T, w *world) {
			w.now = start
			w.create(api.ScheduleSettings{Cron: "30 2 * * *", TimeZone: "Europe/Berlin"})
			w.passHours(72)
			w.requireTimes("db", want)
		})
	}
}

func TestAPausedScheduleRunsOnlyByHandAndMakesUpNothing(t *testing.T) {
	simulate(t, "db", func(t *testing.T, w *world) {
		w.create(api.ScheduleSettings{})
		w.update(api.UpdateSchedule{Paused: new(true)})
		w.restartAfter(5 * time.Hour)
		Equal(t, w.show().Condition(), "paused")
		for range 2 { // Both are in the same second.
			Got(w.Run(t.Context(), admin, "s"))(t)
			synctest.Wait()
		}
		Equal(t, w.snapshotsOf("db")[1].Name, "s-2027-01-04_053000-2")
		w.passHours(2)
		w.update(api.UpdateSchedule{Paused: new(false)})
		w.pass(time.Minute)
		w.pass(29 * time.Minute)
		w.requireTimes("db", "4T05:30 4T05:30 4T08:00")
	})
}

func TestAThousandVolumesTakeTurnsAndDelayNoOtherPool(t *testing.T) {
	simulate(t, "", func(t *testing.T, w *world) {
		for i := range 1000 {
			w.addVolume(fmt.Sprint("v", i), nil)
		}
		w.addVolume("elsewhere", nil)
		w.volumes[1000].Pool = "other"
		w.create(api.ScheduleSettings{})
		w.gate = make(chan struct{})
		w.pass(30 * time.Minute)
		w.requireTimes("elsewhere", "4T01:00")

		small := api.ScheduleSettings{Every: "1d", Volumes: []string{"v999"}}
		Got(w.Create(t.Context(), admin, api.CreateSchedule{Name: "small", ScheduleSettings: small}))(t)
		Got(w.Run(t.Context(), admin, "small"))(t)
		for range schedule.SlotsPerPool + 2 {
			synctest.Wait()
			Equal(t, w.copying, schedule.SlotsPerPool)
			w.gate <- struct{}{}
		}
		synctest.Wait()
		Equal(t, len(w.snapshotsOf("v999")), 1)

		close(w.gate)
		synctest.Wait()
		Equal(t, w.show().LastRun.Snapshots, 1001)
		if w.mostCopying > schedule.SlotsPerPool+1 {
			t.Errorf("%d snapshots were copied at once", w.mostCopying)
		}
	})
}

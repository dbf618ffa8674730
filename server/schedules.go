package server

import (
	"time"

	"stowage.dev/stowage/server/schedule"
)

// startSchedules must be called after the storage and the backup service have started. Parts stop in reverse order, so
// a schedule's run then ends before the services that it uses are closed.
func (a *Appliance) startSchedules() (err error) {
	a.schedules, err = schedule.Open(schedule.Config{
		Inventory: a.db, Storage: schedule.Using(a.storage), Backups: a.backups,
		Jobs: a.storage.Jobs, Report: a.storage.Report, Now: time.Now,
	})
	if err != nil {
		return err
	}
	a.storage.Protection.Add(a.schedules.Protection)
	a.storage.AddAlarms(a.schedules.Alarms)
	a.onClose("the schedules' runs", a.schedules.Close)
	a.every("the schedules", schedule.TickEvery, a.schedules.Tick)
	return nil
}

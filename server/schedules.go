package server

import (
	"context"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/schedule"
)

// startSchedules is called after the storage and the backups have started, so that the runs stop before those do.
func (a *Appliance) startSchedules() (err error) {
	a.schedules, err = schedule.Open(schedule.Config{
		Inventory: a.db, Storage: schedule.Using(a.storage), Backups: noTargets{},
		Jobs: a.storage.Jobs, Report: a.storage.Report, Now: time.Now,
	})
	if err != nil {
		return err
	}
	a.storage.Protection.Add(a.schedules.Protection)
	a.storage.AddConcerns(a.schedules.Concerns)
	a.onClose("the schedules' runs", a.schedules.Close)
	a.every("the schedules", schedule.TickEvery, a.schedules.Tick)
	return nil
}

// noTargets refuses every backup target.
type noTargets struct{}

func (noTargets) CheckTarget(target string) error {
	return api.Errorf(api.CodeNotFound, "there is no backup target %.70q", target)
}

func (n noTargets) BackUpScheduled(_ context.Context, target, _ string, _ []string, _ func([]time.Time) []bool) error {
	return n.CheckTarget(target)
}

package server

import (
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/replicate"
	"stowage.dev/stowage/server/replicate/peers"
)

// startReplication must be called after the storage has started. Parts stop in reverse order, so the transfers then end
// before the storage is closed. The heartbeat needs the schedules, so startSchedules starts it.
func (a *Appliance) startReplication() error {
	known, err := peers.Open(peers.Config{
		Store: a.db, Report: a.storage.Report, ApplianceID: a.id.String(), Dial: peers.Dial,
	})
	if err != nil {
		return err
	}
	a.replication = replicate.New(replicate.Config{
		Storage: a.storage, Peers: known, ApplianceID: a.id.String(), Now: time.Now,
		Schedules: func() []api.Schedule { return a.schedules.All() },
	})
	a.storage.Protection.Add(a.replication.Protection)
	a.storage.AddAlarms(a.replication.Alarms)
	a.onClose("replication", a.replication.Close)
	return nil
}

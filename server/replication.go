package server

import (
	"time"

	"stowage.dev/stowage/server/replicate"
	"stowage.dev/stowage/server/replicate/peers"
)

// startReplication must be called after the storage and the schedules have started. Parts stop in reverse order, so the
// transfers then end before the storage is closed.
func (a *Appliance) startReplication() error {
	known, err := peers.Open(peers.Config{
		Store: a.db, Report: a.storage.Report, ApplianceID: a.id.String(), Dial: peers.Dial,
	})
	if err != nil {
		return err
	}
	a.replication = replicate.New(replicate.Config{
		Storage: a.storage, Peers: known, ApplianceID: a.id.String(), Now: time.Now,
		Schedules: a.schedules.All,
	})
	a.storage.Protection.Add(a.replication.Protection)
	a.storage.AddAlarms(a.replication.Alarms)
	a.onClose("replication", a.replication.Close)
	a.replication.Start()
	return nil
}

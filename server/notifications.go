package server

import (
	"os"

	"stowage.dev/stowage/server/notify"
)

func (a *Appliance) startNotifications() error {
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	a.receivers, err = notify.Open(notify.Config{
		Inventory: a.db, Log: a.events, Report: a.storage.Report, Appliance: host, ApplianceID: a.id.String(),
	})
	if err != nil {
		return err
	}
	a.storage.AddAlarms(a.receivers.Alarms)
	a.onClose("the notifications", a.receivers.Close)
	return nil
}

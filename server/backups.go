package server

import (
	"context"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/backup"
	"stowage.dev/stowage/server/backup/lifecycle"
)

// applyRestoredSettings must be called before anything reads the inventory's settings or the CA.
func (a *Appliance) applyRestoredSettings(ctx context.Context) error {
	applied, err := backup.ApplyRestoredSettings(a.config.DataDir, a.db)
	if applied {
		a.events.Record(ctx, api.Event{
			Severity: api.SeverityWarning, Kind: "backup.settings_restored",
			Message: "the settings and the CA from a backup now apply; review `stowage token list`",
		})
	}
	return err
}

func (a *Appliance) openBackups(ctx context.Context) (err error) {
	a.backups, err = backup.Open(ctx, backup.Config{
		Inventory: a.db, Volumes: lifecycle.Volumes{Storage: a.storage}, Jobs: a.storage.Jobs, Report: a.storage.Report,
		DataDir: a.config.DataDir, ApplianceID: a.id.String(), Restic: a.config.Restic, Now: time.Now,
	})
	if err != nil {
		return err
	}
	a.onClose("the backups", a.backups.Close)
	a.storage.Protection.Add(a.backups.Protection)
	a.storage.AddAlarms(a.backups.Alarms)
	a.every("the backups' maintenance", backup.MaintainEvery, a.backups.Maintain)
	return nil
}

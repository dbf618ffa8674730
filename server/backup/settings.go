package backup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/auth"
	"stowage.dev/stowage/server/restic"
	"stowage.dev/stowage/store/durable"
	"stowage.dev/stowage/store/inventory"
)

const (
	// settingsName is the directory of a manifest that holds the appliance's settings.
	settingsName = "appliance"
	// stagedName is the directory in the data directory where restored settings wait for the next start.
	stagedName = "restored-settings"
)

// settingsFiles lists the files of the data directory that are settings. All others are in the inventory.
var settingsFiles = []string{auth.CAFile}

// exportSettings creates a directory that holds the appliance's settings.
func (s *Service) exportSettings(dir string) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	if err := copyFiles(dir, s.config.DataDir, settingsFiles); err != nil {
		return err
	}
	return s.config.Inventory.ExportSettings(filepath.Join(dir, inventory.FileName))
}

// copyFiles durably copies those of the named files that exist.
func copyFiles(to, from string, names []string) error {
	for _, name := range names {
		data, err := os.ReadFile(filepath.Join(from, name))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err == nil {
			err = durable.WriteFile(filepath.Join(to, name), data, 0o600)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// RestoreSettings fetches an appliance's settings from a target. Each package reads its settings only once, so they
// take effect at the next start: see [ApplyRestoredSettings].
func (s *Service) RestoreSettings(
	ctx context.Context, name string, request api.RestoreSettings,
) (api.SavedSettings, error) {
	t, err := s.targets.acquire(name)
	if err != nil {
		return api.SavedSettings{}, err
	}
	defer s.targets.release(t)
	r, found, err := s.repositories.connect(ctx, t)
	if err != nil {
		return api.SavedSettings{}, err
	}
	hosts, newest := map[string]string{}, map[string]restic.Snapshot{}
	for _, snapshot := range slices.Backward(found.snapshots) {
		inGroup := request.Group == "" || tagValue(snapshot, tagGroup) == api.Fold(request.Group)
		if id := tagValue(snapshot, tagAppliance); inGroup && slices.Contains(snapshot.Tags, tagSettings) {
			hosts[id], newest[id] = snapshot.Hostname, snapshot
		}
	}
	id, err := chooseAppliance(t, hosts, request.Appliance)
	if err == nil {
		err = s.stageSettings(ctx, r, newest[id].ID)
	}
	if err != nil {
		return api.SavedSettings{}, explain(t.name, err)
	}
	s.config.Report.Warn(ctx, t.subject(), "backup.settings_staged",
		"gave the settings of appliance %s, which take effect when Stowage is restarted", id)
	return api.SavedSettings{
		Appliance: id, Host: hosts[id], Group: tagValue(newest[id], tagGroup), SavedAt: newest[id].Time.UTC(),
	}, nil
}

func (s *Service) stageSettings(ctx context.Context, r *restic.Repository, manifestID string) error {
	temp, err := os.MkdirTemp(r.TempDir, "settings-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(temp)
	if err := r.Restore(ctx, manifestID, temp, nil); err != nil {
		return err
	}
	fetched := filepath.Join(temp, manifestPath, settingsName)
	db, err := openExport(fetched) // Refuse now what the next start would refuse.
	if errors.Is(err, inventory.ErrNewer) {
		return api.Errorf(api.CodePrecondition,
			"the settings were saved by a newer version of Stowage; install that one")
	} else if err != nil {
		return err
	}
	complete, staged := filepath.Join(temp, stagedName), filepath.Join(s.config.DataDir, stagedName)
	if err := errors.Join(db.Close(), os.Mkdir(complete, 0o700)); err != nil {
		return err
	}
	if err := copyFiles(complete, fetched, append([]string{inventory.FileName}, settingsFiles...)); err != nil {
		return err
	}
	if err := os.Rename(staged, filepath.Join(temp, "replaced")); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return errors.Join(os.Rename(complete, staged), durable.SyncDir(s.config.DataDir))
}

func openExport(dir string) (*inventory.DB, error) {
	path := filepath.Join(dir, inventory.FileName)
	if _, err := os.Stat(path); err != nil { // Open would create it.
		return nil, err
	}
	return inventory.Open(path)
}

// ApplyRestoredSettings adds the settings that [Service.RestoreSettings] has fetched, if any, and reports whether there
// were some. What exists in the inventory is kept, and the CA is replaced. Call it before anything reads either. It is
// safe to repeat after a crash.
func ApplyRestoredSettings(dataDir string, db *inventory.DB) (applied bool, err error) {
	staged := filepath.Join(dataDir, stagedName)
	export, err := openExport(staged)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err == nil {
		_, err = db.ImportSettings(export)
		err = errors.Join(err, export.Close())
	}
	if err == nil {
		err = copyFiles(dataDir, staged, settingsFiles)
	}
	if err == nil { // Otherwise a later start would bring back a token that has been revoked since.
		err = errors.Join(os.RemoveAll(staged), durable.SyncDir(dataDir))
	}
	if err != nil {
		return false, fmt.Errorf("the restored settings cannot be applied (%w); to start without them, remove %s", err,
			staged)
	}
	return true, nil
}

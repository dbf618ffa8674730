package powercut

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/restic/restictest"
	"stowage.dev/stowage/test/require"
	"stowage.dev/stowage/test/rig"
)

const (
	targetName = "directory"
	// scheduledBackups is how many backups a schedule keeps.
	scheduledBackups = 2
)

// history is what a tenant knows of its backups.
type history struct {
	points    []point      // The oldest first.
	backups   []api.Backup // Those that have been restored and found correct, the newest first.
	keepDaily int          // A setting of the tenant's schedule, which each run changes.
}

// point is the data that a volume had from a time until its next writes.
type point struct {
	since time.Time
	data  content
}

func (h *history) record(t *tenant) {
	h.points = append(h.points, point{time.Now(), t.state.data.pointInTime()})
}

// dataOf returns what a backup must hold.
func (h *history) dataOf(backup api.Backup) (data content) {
	for _, p := range h.points {
		if !p.since.After(backup.SnapshotAt) {
			data = p.data
		}
	}
	return data
}

// backupRun is an appliance that backs up a disk and a file volume to a directory that loses power with it.
type backupRun struct {
	*host
	tenants   []*tenant
	histories map[*tenant]*history
}

// RunBackups is [Run] for backups, runs of a schedule and restores.
func RunBackups(t *testing.T, cuts int, seed uint64) {
	restictest.System(t)
	random := rand.New(rand.NewPCG(seed, 0))
	pool, target := rig.MountXFS(t, filesystemBytes), rig.MountExt4(t, filesystemBytes)
	if seed%2 == 0 {
		pool, target = target, pool
	}
	repository := filepath.Join(target.Dir, "repository")
	require.NoError(t, os.CopyFS(repository, os.DirFS(restictest.Init(t))))
	rig.Run(t, "sync", "--file-system", repository)
	r := &backupRun{host: startHostWithPool(t, pool, target), histories: map[*tenant]*history{}}
	c := r.appliance.Client
	require.NoError(t, errorOf(c.AddBackupTarget(t.Context(), api.AddBackupTarget{
		Name: targetName, Repository: repository, Password: restictest.Password,
	})))
	r.tenants = r.newDiskAndFiles(random)
	for _, tenant := range r.tenants {
		r.histories[tenant] = &history{}
		require.NoError(t, errorOf(c.CreateSchedule(t.Context(), api.CreateSchedule{
			Name: tenant.volume.Name, ScheduleSettings: api.ScheduleSettings{
				Cron: "0 0 29 2 *", Volumes: []string{tenant.volume.ID}, Keep: api.Retention{Last: 1},
				BackupTo: targetName, BackupKeep: api.Retention{Last: scheduledBackups},
			},
		})))
	}
	cutOperations(t, random, cuts, seed, operation{"backup", r.cutBackup},
		operation{"run of a schedule", r.cutSchedule}, operation{"restore", r.cutRestore})
	require.NoError(t, r.tenants[0].await(c.VerifyBackups(t.Context(), targetName, api.VerifyBackups{})))
}

func (r *backupRun) cutBackup(c *cutter) error {
	_, err := r.backUpAndCut(c, func(t *tenant) error {
		started, err := t.api.CreateBackup(t.ctx, api.CreateBackup{Sources: []string{t.volume.ID}, Target: targetName})
		return t.await(started.Job, err)
	})
	return err
}

// cutSchedule changes each schedule and runs it. The change, and the outcome of an acknowledged run, must survive.
func (r *backupRun) cutSchedule(c *cutter) error {
	began := time.Now()
	if err := inParallel(r.tenants, func(t *tenant) error {
		r.histories[t].keepDaily = 1 + r.histories[t].keepDaily%2
		return errorOf(t.api.UpdateSchedule(t.ctx, t.volume.Name, api.UpdateSchedule{
			Keep: &api.Retention{Last: 1, Daily: r.histories[t].keepDaily},
		}))
	}); err != nil {
		return err
	}
	acknowledged, err := r.backUpAndCut(c, func(t *tenant) error {
		return t.await(t.api.RunSchedule(t.ctx, t.volume.Name))
	})
	if err != nil {
		return err
	}
	return inParallel(r.tenants, func(t *tenant) error {
		switch s, err := t.api.Schedule(t.ctx, t.volume.Name); {
		case err != nil:
			return err
		case s.Keep.Daily != r.histories[t].keepDaily || s.BackupTo != targetName || s.NextRunAt == nil:
			return fmt.Errorf("the schedule has lost a setting: %+v", s)
		case acknowledged[t] && (s.LastSuccessAt == nil || s.LastSuccessAt.Before(began.Truncate(time.Second))):
			return fmt.Errorf("the schedule has forgotten its run: %+v", s)
		}
		return nil
	})
}

func (r *backupRun) backUpAndCut(c *cutter, backUp func(*tenant) error) (map[*tenant]bool, error) {
	if err := inParallel(r.tenants, r.changeData); err != nil {
		return nil, err
	}
	began := time.Now()
	for t, h := range r.histories {
		h.record(t)
	}
	acknowledged, err := c.cut(r.tenants, backUp, r.host)
	if err := cmp.Or(err, r.restart()); err != nil {
		return nil, err
	}
	// Without the refresh, the appliance would answer from its inventory.
	page, err := r.appliance.Client.Backups(r.t.Context(), api.BackupFilter{Refresh: true})
	if err != nil {
		return nil, err
	}
	return acknowledged, inParallel(r.tenants, func(t *tenant) error {
		listed := slices.DeleteFunc(slices.Clone(page.Items), func(b api.Backup) bool {
			return b.VolumeID != t.volume.ID
		})
		if acknowledged[t] && (len(listed) == 0 || listed[0].SnapshotAt.Before(began)) {
			return errors.New("the acknowledged backup is gone")
		}
		return r.histories[t].verify(t, listed)
	})
}

func (r *backupRun) restart() error {
	r.powerOn()
	if _, err := r.awaitReconciled(); err != nil {
		return err
	}
	return inParallel(r.tenants, func(t *tenant) error {
		defer t.detach() // An idle test client answers no pings, and the restores that follow may take a while.
		return t.resume(r.host, t.possibleData())
	})
}

// changeData reconnects a tenant, and writes.
func (r *backupRun) changeData(t *tenant) error {
	if err := t.resume(r.host, t.possibleData()); err != nil {
		return err
	}
	return t.changeData()
}

// verify requires each earlier backup to be listed unless it has expired, and each new one to restore to its data.
func (h *history) verify(t *tenant, listed []api.Backup) error {
	for _, b := range h.backups {
		newer := slices.DeleteFunc(slices.Clone(listed), func(other api.Backup) bool {
			return other.Schedule == "" || !other.SnapshotAt.After(b.SnapshotAt)
		})
		if !containsBackup(listed, b) && (b.Schedule == "" || len(newer) < scheduledBackups) {
			return fmt.Errorf("backup %s is gone", b.ID)
		}
	}
	for _, b := range listed {
		if containsBackup(h.backups, b) {
			continue
		}
		if err := t.restore(b); err != nil {
			return err
		}
		if err := t.checkRestored(h.dataOf(b), true); err != nil {
			return fmt.Errorf("backup %s: %w", b.ID, err)
		}
	}
	h.backups = listed
	return nil
}

func containsBackup(backups []api.Backup, b api.Backup) bool {
	return slices.ContainsFunc(backups, func(other api.Backup) bool { return other.ID == b.ID })
}

// cutRestore restores any of the earlier backups, which have been through more cuts since they were checked.
func (r *backupRun) cutRestore(c *cutter) error {
	chosen := map[*tenant]api.Backup{}
	for t, h := range r.histories {
		chosen[t] = pick(t, h.backups)
	}
	acknowledged, err := c.cut(r.tenants, func(t *tenant) error { return t.restore(chosen[t]) }, r.host)
	if err := cmp.Or(err, r.restart()); err != nil {
		return err
	}
	return inParallel(r.tenants, func(t *tenant) error {
		return t.checkRestored(r.histories[t].dataOf(chosen[t]), acknowledged[t])
	})
}

func (t *tenant) restoredName() string { return t.volume.Name + "-restored" }

func (t *tenant) restore(b api.Backup) error {
	v, err := t.api.RestoreBackup(t.ctx, api.RestoreBackup{Backup: b.ID, As: t.restoredName(), Pool: poolName})
	if err != nil {
		return fmt.Errorf("restoring backup %s: %w", b.ID, err)
	}
	return errorOf(t.api.WaitForVolume(t.ctx, v, nil))
}

// checkRestored reads the restored volume through the tenant's protocol, and then removes it. If the restore was not
// acknowledged, the volume may also be absent or failed.
func (t *tenant) checkRestored(data content, acknowledged bool) error {
	listed, err := list(t.ctx, t.api)
	var got foundCopy
	if err := cmp.Or(err, t.observeClone(listed, &got)); err != nil || got.name == "" && !acknowledged {
		return err
	}
	want := copyState{name: t.restoredName(), data: data, ready: acknowledged}
	if err := want.check("restored volume", got); err != nil {
		return err
	}
	if got.state == api.StateFailed {
		return t.api.DeleteVolume(t.ctx, got.name)
	}
	return cmp.Or(errorOf(t.api.Deny(t.ctx, got.name, grant.Who)), t.api.DeleteVolume(t.ctx, got.name),
		t.api.PurgeVolume(t.ctx, got.name))
}

package backup_test

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/backup"
	"stowage.dev/stowage/server/backup/lifecycle"
	"stowage.dev/stowage/server/restic/restictest"
	"stowage.dev/stowage/server/storage/storagetest"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/test/await"
	"stowage.dev/stowage/test/require"
)

const target = "usb"

// TestMain runs more tests at once than there are cores, because restic sleeps for 200 ms whenever it takes a lock.
func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "12") // The command line is parsed later, and overrides this.
	os.Exit(m.Run())
}

var versions sync.Map // By the program's path.

// versionOf returns what `restic version` prints. The service asks before each use, and each run takes time.
func versionOf(t *testing.T, program string) string {
	if known, isKnown := versions.Load(program); isKnown {
		return known.(string)
	}
	version := string(storagetest.Got(exec.Command(program, "version").Output())(t))
	versions.Store(program, version)
	return version
}

// fixture is an appliance's storage and its backups, with one target.
type fixture struct {
	*storagetest.Appliance
	backups    *backup.Service
	t          *testing.T
	id         string
	program    string // The real restic.
	wrapper    string // A script that runs it.
	repository string
}

func newFixture(t *testing.T, program, repository string) *fixture {
	f := &fixture{
		Appliance: storagetest.New(t), t: t, id: store.NewID().String(), program: program, repository: repository,
		wrapper: filepath.Join(t.TempDir(), "restic"),
	}
	// A program that was written here could not be run while another test's child still holds it open.
	script := fmt.Sprintf(`#!/bin/sh
		[ "$1" != version ] || { echo '%s'; exit; }
		. "$0.before"
		exec %s "$@"`, versionOf(t, program), program)
	install := exec.Command("sh", "-c", `cat >"$0" && chmod +x "$0"`, f.wrapper)
	install.Stdin = strings.NewReader(script)
	require.NoError(t, install.Run())
	f.beforeRestic("")
	f.open()
	_, err := f.backups.AddTarget(f.Ctx,
		api.AddBackupTarget{Name: target, Repository: repository, Password: restictest.Password})
	require.NoError(t, err)
	return f
}

// simple runs a test with the newer restic alone, for what does not depend on its version.
func simple(t *testing.T) *fixture {
	t.Parallel()
	return newFixture(t, restictest.Newer(t), restictest.Init(t))
}

func (f *fixture) open() {
	backups, err := backup.Open(f.Ctx, backup.Config{
		Inventory: f.DB, Volumes: lifecycle.Volumes{Storage: f.Storage}, Jobs: f.Jobs, Report: f.Report,
		DataDir: f.Config().DataDir, ApplianceID: f.id, Restic: f.wrapper,
		Now: func() time.Time { return time.Now().Add(time.Duration(f.Ahead.Load())) },
	})
	require.NoError(f.t, err)
	f.backups = backups
	f.t.Cleanup(func() { require.NoError(f.t, backups.Close()) })
}

// beforeRestic has shell commands run before each restic, with its arguments.
func (f *fixture) beforeRestic(commands string) {
	require.NoError(f.t, os.WriteFile(f.wrapper+".before", []byte(commands), 0o600))
}

// wait returns the outcome of a job that a call has returned.
func (f *fixture) wait(job api.Job, err error) error {
	await.Until(f.t, "the job has ended", func() bool {
		if err == nil {
			job, err = f.Jobs.Get(f.Ctx, job.ID)
		}
		return err != nil || job.State.Ended()
	})
	if err == nil && job.State != api.JobSucceeded {
		return api.Errorf(api.CodeInternal, "%s: %s", job.State, job.Problem)
	}
	return err
}

func (f *fixture) tryBackUp(sources ...string) error {
	started, err := f.backups.Create(f.Ctx, api.CreateBackup{Sources: sources, Target: target})
	return f.wait(started.Job, err)
}

// backUp returns the backup of the first source.
func (f *fixture) backUp(sources ...string) api.Backup {
	f.t.Helper()
	require.NoError(f.t, f.tryBackUp(sources...))
	volume, _, _ := strings.Cut(sources[0], "@")
	return storagetest.Got(f.backups.Get(f.Ctx, volume, ""))(f.t)
}

// ids lists the backups that the repository holds now, the newest first.
func (f *fixture) ids(volume string) (ids []string) {
	f.t.Helper()
	page := storagetest.Got(f.backups.List(f.Ctx, api.BackupFilter{Volume: volume, Refresh: true}))(f.t)
	for _, b := range page.Items {
		ids = append(ids, b.ID)
	}
	return ids
}

// restore restores a backup, and returns the volume as it is when the copy has ended.
func (f *fixture) restore(request api.RestoreBackup) api.Volume {
	f.t.Helper()
	return f.Await(storagetest.Got(f.backups.Restore(f.Ctx, request))(f.t).ID)
}

// textIn restores a backup, and returns what Put had stored in its volume.
func (f *fixture) textIn(ref string) string {
	f.t.Helper()
	volume := f.restore(api.RestoreBackup{Backup: ref, As: "copy-" + store.NewID().String()[16:], Grants: true})
	require.Equal(f.t, "", volume.Problem)
	return f.Text(volume.Name)
}

func (f *fixture) create(name string, kind api.VolumeType, text string) api.Volume {
	volume := f.Create(storagetest.Request(name, kind))
	f.Put(name, text)
	return volume
}

// root returns the directory that holds a volume's data.
func (f *fixture) root(volume api.Volume) string {
	return filepath.Join(filepath.Dir(f.ManifestOf(volume)), "data")
}

func (f *fixture) shell(dir, script string) string {
	f.t.Helper()
	command := exec.Command("bash", "-euc", script)
	command.Dir = dir
	command.Env = append(os.Environ(), "RESTIC_REPOSITORY="+f.repository, "RESTIC_PASSWORD="+restictest.Password)
	output, err := command.CombinedOutput()
	require.True(f.t, err == nil, "%s: %v: %s", script, err, output)
	return string(output)
}

// resticSnapshots counts the snapshots in the repository.
func (f *fixture) resticSnapshots() int {
	return len(storagetest.Got(os.ReadDir(filepath.Join(f.repository, "snapshots")))(f.t))
}

func (f *fixture) verify(repair bool) error {
	return f.wait(f.backups.Verify(f.Ctx, target, api.VerifyBackups{Repair: repair}))
}

// alarms returns all that needs attention, as one text.
func (f *fixture) alarms() (text string) {
	for _, alarm := range f.backups.Alarms() {
		text += alarm.Message + "\n"
	}
	return text
}

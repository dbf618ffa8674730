package backup_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/restic/restictest"
	. "stowage.dev/stowage/server/storage/storagetest"
	"stowage.dev/stowage/test/need"
	"stowage.dev/stowage/test/require"
)

func TestADiskCostsWhatChangedAndComesBackSparse(t *testing.T) {
	restictest.Each(t, func(t *testing.T, program string) {
		f := newFixture(t, program, restictest.Init(t))
		request := Request("db", api.TypeBlock)
		request.SizeBytes, request.CHAP, request.Labels = 100*MiB+512, true, map[string]string{"team": "a"}
		db := f.Create(request)
		disk := f.Attach("db")
		write := func(text string, offset int64) {
			Got(disk.Disk.WriteAt([]byte(text), offset))(t)
		}
		write("first", 0)
		write("last", 100*MiB+508)
		require.Equal(t, 3, f.backUp("db").ReadFiles) // Two bands, and their description.
		write("LAST", 100*MiB+508)
		require.Equal(t, 2, f.backUp("db").ReadFiles)
		require.Equal(t, 1, len(Got(f.Snapshots.List(f.Ctx, api.SnapshotFilter{}))(t).Items))

		f.AddPool("other")
		twin := f.restore(api.RestoreBackup{Backup: "DB", As: "twin", Pool: "other"})
		f.shell(f.root(twin), "cmp disk.img "+f.root(db)+"/disk.img && test $(stat -c %b disk.img) -le 64")
		require.Equal(t, request.Labels, twin.Labels)
		require.Equal(t, api.ContentWritten, twin.Content) // Or a node would format it.
		require.Equal(t, nil, twin.Grants)
		secret := func(name string) string { return Got(f.Volumes.GetWithSecrets(f.Ctx, name))(t).ISCSI.CHAP.Secret }
		require.True(t, twin.ID != db.ID && secret("twin") != secret("db"), "the copy shares its ID or its secret")

		Refused(t, ErrOf(f.backups.Restore(f.Ctx, api.RestoreBackup{Backup: "db"})), api.CodeAlreadyExists, "--as")
		Refused(t, ErrOf(f.backups.Restore(f.Ctx, api.RestoreBackup{Backup: "db", As: "x", KeepID: true})),
			api.CodeAlreadyExists, "--keep-id")
	})
}

// describeTree prints all that a backup must keep of a directory.
const describeTree = `find . -printf '%p %y %m %U:%G %T@ %l\n' -type f -printf '%p %n %s\n' | sort
	find . -type f -exec cksum {} + | sort
	find . ! -type l -print0 | sort -z | xargs -0 getfattr -d -m - -e hex`

func TestFilesComeBackWithAllTheirMetadata(t *testing.T) {
	need.Program(t, "setfacl", "setfattr")
	restictest.Each(t, func(t *testing.T, program string) {
		f := newFixture(t, program, restictest.Init(t))
		request := Request("web", api.TypeFile)
		request.SizeBytes = 4 * MiB
		web := f.Create(request)
		err := unix.Setxattr(f.root(web), "user.probe", []byte("1"), 0)
		if errors.Is(err, unix.EOPNOTSUPP) { // The default pool is in memory.
			Got(f.Pools.Add(f.Ctx, api.AddPool{Name: "disk", Path: need.TempDir(t)}))(t)
			request.Name = "site"
			web = f.Create(OnPool("disk", request))
		}
		f.shell(f.root(web), `mkdir -p a/data empty; echo one >a/data/f; ln a/data/f hard
			ln -s a/nowhere soft; mkfifo pipe; echo odd >$'-odd\n*\xff'
			truncate -s 9M sparse; echo x | dd of=sparse bs=1 seek=5000000 conv=notrunc status=none
			[ $UID != 0 ] || chown -h 1234:5678 sparse soft a .
			setfattr -n user.note -v kept hard a .; setfacl -m u:77:rw hard; setfacl -d -m g:88:rx a .
			chmod 4555 sparse; chmod 2751 .; touch -h -d '2001-02-03 04:05:06.789' hard soft sparse a .`)
		f.backUp(web.Name)
		twin := f.restore(api.RestoreBackup{Backup: web.Name, As: "twin"})
		require.Equal(t, "", twin.Problem)
		require.Equal(t, f.shell(f.root(web), describeTree), f.shell(f.root(twin), describeTree))
		f.shell(f.root(twin), "test $(stat -c %b sparse) -le 16")
		require.True(t, twin.UsedBytes > 0 && twin.UsedBytes < MiB, "the volume uses %d bytes", twin.UsedBytes)

		var file bytes.Buffer
		require.NoError(t, f.backups.ReadFile(f.Ctx, web.Name, "", "/a/data/f", &file))
		require.Equal(t, "one\n", file.String())
		Refused(t, f.backups.ReadFile(f.Ctx, web.Name, "", "../manifest", &file), api.CodeNotFound, "no such path")
	})
}

func TestAFileRewrittenWithItsSizeAndTimeKeptIsBackedUp(t *testing.T) {
	f := simple(t)
	web := f.Create(Request("web", api.TypeFile))
	rewrite := func(text string) { f.shell(f.root(web), "mkdir -p d; echo "+text+" >d/f; touch -d 2001-02-03 d/f") }
	content := func() string {
		var file strings.Builder
		require.NoError(t, f.backups.ReadFile(f.Ctx, "web", "", "d/f", &file))
		return file.String()
	}
	rewrite("one")
	// A snapshot does not trust a file that has only just changed, so it takes a few until one is skipped.
	for deadline := time.Now().Add(time.Minute); f.backUp("web").ReadFiles > 0; {
		require.True(t, time.Now().Before(deadline), "every backup reads the unchanged file")
	}
	rewrite("two")
	f.backUp("web")
	require.Equal(t, "two\n", content())

	rewrite("six")
	require.NoError(t, os.RemoveAll(filepath.Join(f.Config().DataDir, "backup")))
	f.backUp("web")
	require.Equal(t, "six\n", content())
}

func TestAnotherApplianceRestoresEverythingFromTheRepositoryAlone(t *testing.T) {
	old := simple(t)
	db, web := old.create("db", api.TypeBlock, "rows"), old.create("web", api.TypeFile, "pages")
	Got(old.Snapshots.CreateGroup(old.Ctx, api.CreateSnapshots{
		Snapshots: []api.CreateSnapshot{{Volume: "db", Name: "s"}, {Volume: "web", Name: "s"}},
	}))(t)
	together := old.backUp("db@s")
	require.Equal(t, together.SnapshotAt, Got(old.backups.Get(old.Ctx, "web", ""))(t).SnapshotAt)
	old.Put("db", "more")
	old.backUp("db")

	f := newFixture(t, restictest.System(t), old.repository)
	restoreAll := func(request api.RestoreAllBackups) (notes string) {
		plan, err := f.backups.RestoreAll(f.Ctx, target, request)
		require.NoError(t, f.wait(plan.Job, err))
		return strings.Join(plan.Notes, "\n")
	}
	require.Contains(t, restoreAll(api.RestoreAllBackups{Grants: true}), `only "web" of the 2 volumes`)
	require.Equal(t, []string{"more", "pages"}, []string{f.Text(db.Name), f.Text(web.Name)})
	require.Equal(t, []string{db.ID, web.ID}, []string{f.Await("db").ID, f.Await("web").ID})
	require.Contains(t, restoreAll(api.RestoreAllBackups{}), `"db" is skipped`, `"web" is skipped`)
	require.Equal(t, "", restoreAll(api.RestoreAllBackups{Group: together.Group, Suffix: "-then", Grants: true}))
	require.Equal(t, []string{"rows", "pages"}, []string{f.Text("db-then"), f.Text("web-then")})
}

func keepOnlyNewest(times []time.Time) []bool {
	expired := make([]bool, len(times))
	for i := range expired {
		expired[i] = true // Even of the newest, which must stay all the same.
	}
	return expired
}

func (f *fixture) scheduled(schedule, volume, snapshot string) error {
	return f.backups.BackUpScheduled(f.Ctx, target, schedule, []string{f.Snapshot(volume, snapshot).ID}, keepOnlyNewest)
}

func TestRetentionTouchesOnlyItsOwnSeries(t *testing.T) {
	f := simple(t)
	web := f.create("web", api.TypeFile, "one")
	byHand := f.backUp("web")
	require.NoError(t, f.scheduled("nightly", "web", "a"))

	// This appliance has a volume with the same name and ID, and a schedule with the same name.
	other := newFixture(t, f.program, f.repository)
	other.restore(api.RestoreBackup{Backup: "web", KeepID: true})
	require.NoError(t, other.scheduled("nightly", "web", "a"))
	before := f.ids("web")
	require.Equal(t, 3, len(before))

	f.Put("web", "two")
	require.NoError(t, f.scheduled("nightly", "web", "b"))
	after := f.ids("web")
	require.Equal(t, []string{before[0], byHand.ID}, after[1:])
	Refused(t, ErrOf(f.backups.RestoreAll(f.Ctx, target, api.RestoreAllBackups{})), api.CodeInvalid, f.id, other.id)

	Got(f.backups.UpdateTarget(f.Ctx, target, api.UpdateBackupTarget{AppendOnly: new(true)}))(t)
	require.NoError(t, f.scheduled("nightly", "web", "c"))
	Refused(t, ErrOf(f.backups.Delete(f.Ctx, byHand.ID, "")), api.CodePrecondition, "append-only")
	Got(f.backups.UpdateTarget(f.Ctx, target, api.UpdateBackupTarget{AppendOnly: new(false)}))(t)

	require.NoError(t, f.Volumes.Delete(f.Ctx, "web"))
	require.NoError(t, f.Volumes.Purge(f.Ctx, web.ID))
	f.backups.Maintain(f.Ctx)
	// The snapshot that was kept for backups is gone.
	require.Equal(t, 3, len(Got(f.Snapshots.List(f.Ctx, api.SnapshotFilter{}))(t).Items))
	require.Equal(t, after, f.ids("web")[1:])
	require.NoError(t, f.wait(f.backups.Delete(f.Ctx, after[0], "")))
	require.Equal(t, after[1:], f.ids("web")[1:])
	require.Equal(t, "two", f.textIn("web"))
	require.Equal(t, "one", f.textIn(byHand.ID))
}

func TestAScheduledVerifyRunsWhenItIsDue(t *testing.T) {
	f := simple(t)
	Got(f.backups.UpdateTarget(f.Ctx, target, api.UpdateBackupTarget{VerifyEverySeconds: new(int64(3600))}))(t)
	for step, wanted := range []int{0, 1, 1, 2} {
		f.Ahead.Store(int64(time.Duration(step+1) * 40 * time.Minute))
		f.backups.Maintain(f.Ctx)
		f.AwaitJobs()
		require.Equal(t, wanted, len(f.EventsOf("backup.verified")))
	}
}

func TestAddingATarget(t *testing.T) {
	f := simple(t)
	add := func(request api.AddBackupTarget) (api.AddedBackupTarget, error) {
		request.Name = "new"
		return f.backups.AddTarget(f.Ctx, request)
	}
	dir := t.TempDir()
	readOnly, tooOften := api.BackupTargetSettings{ReadOnly: true}, api.BackupTargetSettings{VerifyEverySeconds: 1}
	for words, request := range map[string]api.AddBackupTarget{
		"give its password":          {Repository: f.repository},
		"does not accept":            {Repository: f.repository, Password: "wrong password"},
		"mount its disk":             {Repository: dir + "/unmounted/stowage"},
		"would be lost with it":      {Repository: Got(f.Pools.Get(f.Ctx, "default"))(t).Path + "/backups"},
		"no repository could be":     {Repository: dir + "/a", BackupTargetSettings: readOnly},
		"does not configure a back":  {Repository: dir + "/a", Env: map[string]string{"LD_PRELOAD": "x"}},
		"must be an absolute path":   {Repository: "backups"},
		"must be a minute to a year": {Repository: dir, BackupTargetSettings: tooOften},
	} {
		require.Error(t, ErrOf(add(request)), words)
	}
	require.Equal(t, 0, len(Got(os.ReadDir(dir))(t)))

	const sftpServer = "/usr/lib/openssh/sftp-server"
	need.Program(t, sftpServer)
	f.beforeRestic(`echo "$@" >>` + dir + "/arguments")
	added := Got(add(api.AddBackupTarget{
		Repository: "sftp:127.0.0.1:" + dir + "/a", Options: map[string]string{"sftp.command": sftpServer},
	}))(t)
	require.True(t, added.Created && len(added.Password) >= 26, "got %+v", added)
	require.NoError(t, f.backups.RemoveTarget(f.Ctx, "new"))
	again := Got(add(api.AddBackupTarget{Repository: dir + "/a", Password: added.Password + "\r\n"}))(t)
	require.True(t, !again.Created, "the repository was created again")
	require.True(t, !strings.Contains(f.shell(dir, "cat arguments"), added.Password),
		"restic's arguments hold a secret")
}

func TestAdoptedAndPurgedVolumesComeBackAsOrdinaryOnes(t *testing.T) {
	f := simple(t)
	dir := f.Path("legacy")
	f.shell("/", "mkdir -p "+dir+" && printf adopted >"+dir+"/file")
	f.Create(api.CreateVolume{Name: "old", AdoptPath: dir, SizeBytes: MiB, Grants: []api.Grant{{Who: Client}}})
	gone := f.create("gone", api.TypeBlock, "purged")
	snapshot := f.Snapshot("gone", "last")
	require.NoError(t, f.Volumes.Delete(f.Ctx, "gone"))
	require.NoError(t, f.Volumes.Purge(f.Ctx, gone.ID))
	f.backUp("old", snapshot.ID)

	twin := f.restore(api.RestoreBackup{Backup: "old", As: "twin"})
	require.True(t, twin.AdoptedPath == "" && twin.InodeLimit == 0, "got %+v", twin)
	require.Equal(t, "adopted", f.Text("twin"))
	require.Equal(t, gone.ID, f.restore(api.RestoreBackup{Backup: "gone", KeepID: true}).ID)
	require.Equal(t, "purged", f.Text("gone"))
}

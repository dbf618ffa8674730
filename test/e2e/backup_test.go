package e2e

import (
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/restic/restictest"
	"stowage.dev/stowage/test/need"
	"stowage.dev/stowage/test/require"
	"stowage.dev/stowage/test/rig"
)

const s3Secret = "secret-of-the-fake-s3"

// startS3 serves a bucket on loopback, and returns its address for restic, and the variables with its keys.
func startS3(t *testing.T) (repository, keys string) {
	rig.NeedLab(t)
	backend := s3mem.New()
	must(t, backend.CreateBucket("bucket"))
	server := httptest.NewServer(gofakes3.New(backend).Server())
	t.Cleanup(server.Close)
	return "s3:" + server.URL + "/bucket", "AWS_ACCESS_KEY_ID=tester\nAWS_SECRET_ACCESS_KEY=" + s3Secret + "\n"
}

// blockWith returns the first block of shell commands in a page of the manual that contains words.
func blockWith(t *testing.T, page, words string) string {
	text, err := os.ReadFile(rig.Path(t, "docs", page))
	must(t, err)
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
		if strings.Contains(block[1], words) {
			return block[1]
		}
	}
	t.Fatalf("no block of %s has %q", page, words)
	return ""
}

// describeFiles prints what a client must find again after a restore.
const describeFiles = `cd kept; find . -printf '%p %y %m %U:%G %T@ %l\n' -type f -printf '%p %n %s\n' | sort
	cksum a/file sparse; getfattr -d a/file`

// TestDisasterRecovery follows the manual with each restic, and with each kind of repository.
func TestDisasterRecovery(t *testing.T) {
	t.Parallel()
	t.Run("system restic, S3, reflinks", func(t *testing.T) {
		t.Parallel()
		repository, keys := startS3(t)
		testDisaster(t, restictest.System(t), repository, keys, rig.MountXFS(t, 1<<30).Dir)
	})
	t.Run("newer restic, directory", func(t *testing.T) {
		t.Parallel()
		testDisaster(t, restictest.Newer(t), restictest.Init(t), "", rig.TempDir(t))
	})
}

func testDisaster(t *testing.T, restic, repository, keys, disks string) {
	need.Program(t, "qemu-img")
	guest, work := rig.SharedGuest(t, 1), rig.TempDir(t)
	must(t, os.WriteFile(filepath.Join(work, "password"), []byte(restictest.Password+"\n"), 0o600))
	must(t, os.WriteFile(filepath.Join(work, "keys.env"), []byte(keys), 0o600))
	a := rig.Start(t, rig.Options{Args: []string{"--restic", restic, "--default-pool", disks + "/pool"}})
	shell := func(script string) string {
		t.Helper()
		return rig.Run(t, "env", "-C", work, "STOWAGE_DATA_DIR="+a.DataDir, "REPOSITORY="+repository,
			"RESTIC_REPOSITORY="+repository, "RESTIC_PASSWORD_FILE=password", "RESTIC_CACHE_DIR=cache",
			"PATH="+filepath.Dir(rig.Stowage(t))+":"+filepath.Dir(restic)+":"+os.Getenv("PATH"), "sh", "-euc", script)
	}
	settingsSteps, volumeSteps, _ := strings.Cut(
		blockWith(t, "disaster-recovery.md", "restore-all"), "systemctl restart stowage")
	shell(strings.Split(settingsSteps, "\n")[0]) // It adds the target.

	createOpen(a, "db", "--type", "block", "--size", "100MiB", "--chap")
	a.CLI("group", "create", "lab", rig.Network)
	a.CLI("volume", "create", "web", "--type", "file", "--size", "100MiB", "--allow", "group:lab")
	a.CLI("schedule", "create", "nightly", "--every", "24h", "--all", "--keep-last", "1", "--backup-to", "offsite")
	token := strings.TrimSpace(a.CLI("token", "create", "csi", "--role", "provisioner"))
	oldCA, db := a.CA, a.Volume("db")
	_, err := a.Client.RegisterNode(t.Context(), "worker", api.RegisterNode{IQN: "iqn.2026-12.test:worker"})
	must(t, err)
	onDisk(t, a, "db", "write -P 7 90M 1M")
	files := guestMount{guest: guest, dir: mountInGuest(t, guest, a, "web")}
	before := files.run(t, `mkdir -p kept/a; head -c 300K /dev/urandom >kept/a/file; ln kept/a/file kept/hard
		ln -s a/file kept/soft; truncate -s 20M kept/sparse; chown 12:34 kept/a/file; chmod 2750 kept/a
		setfattr -n user.note -v kept kept/a/file; sync; `+describeFiles)

	// Both volumes are written to throughout two backups.
	written, stopDisk := startNumberedWriter(t, iscsiURL(db))
	stopFiles := guest.Background(t, files.inside(`for n in {1..3000}; do
		echo $n >>log; sync log; [ ! -e /tmp/stop-`+a.Host+` ] || break; sleep 0.1; done`))
	rig.Eventually(t, "both clients write", func() bool {
		_, err := os.Stat(filepath.Join(disks, "pool/volumes", a.Volume("web").ID, "data/log"))
		return written.Load() > 100 && err == nil
	})
	a.CLI("schedule", "run", "nightly")
	least := written.Load()
	a.CLI("backup", "create", "db", "web", "--to", "offsite")
	guest.Run(t, "touch /tmp/stop-"+a.Host)
	stopDisk()
	stopFiles()
	guest.Run(t, "umount "+files.dir)
	ofDB := shown[[]api.Backup](t, a, "backup", "list", "db")
	require.True(t, len(ofDB) == 2 && ofDB[0].ReadFiles < ofDB[1].ReadFiles, "an unchanged band was read: %+v", ofDB)
	seen := a.Log() + a.CLI("events") + a.CLI("backup", "target", "list", "-o", "json")
	require.True(t, !strings.Contains(seen, s3Secret) && !strings.Contains(seen, restictest.Password),
		"a secret leaked")

	a.Kill()
	must(t, os.RemoveAll(a.DataDir))
	must(t, os.RemoveAll(disks+"/pool"))
	a.Start()
	shell(settingsSteps)
	a.Stop()
	a.Start()
	shell(volumeSteps)

	require.Equal(t, oldCA, a.CA)
	require.Contains(t, a.CLI("schedule", "list", "--token", token), "nightly")
	require.Equal(t, db.ISCSI, a.Volume(db.ID).ISCSI)
	a.CLI("volume", "allow", db.ID, "node:worker", "--token", token)
	_, err = a.Client.PublishedVolume(t.Context(), "worker", db.ID)
	must(t, err)
	a.CLI("volume", "deny", db.ID, "node:worker")
	onDisk(t, a, "db", "read -P 7 90M 1M", "read -P 0 40M 50M")
	require.True(t, numberedPrefix(t, a, "db") >= least, "the backup lacks some of the first %d writes", least)
	require.True(t, a.Volume("db").UsedBytes < 40<<20, "the restored disk is not sparse")
	mountInGuest(t, guest, a, "web")
	require.Equal(t, before, files.run(t, `seq $(wc -l <log) | cmp - log; test -s log; `+describeFiles))

	shell("set -a; . ./keys.env\n" + blockWith(t, "backups.md", "db.id") + blockWith(t, "backups.md", "web.id"))
	rig.Run(t, "qemu-img", "compare", "-f", "raw", "-F", "raw", filepath.Join(work, "db.img"), iscsiURL(db))
	shell(fmt.Sprintf(`test $(stat -c %%s db.img) = %d; diff -r web/data %s/pool/volumes/%s/data
		stowage backup restore-file web kept/a/file; cmp file web/data/kept/hard
		stowage backup verify offsite`, db.SizeBytes, disks, a.Volume("web").ID))
}

func TestBackupsSurviveAFullTargetAndCrashes(t *testing.T) {
	t.Parallel()
	a := rig.Start(t, rig.Options{Args: []string{"--restic", restictest.Newer(t)}})
	dir := rig.TempDir(t)
	usb, password := filepath.Join(dir, "usb"), filepath.Join(dir, "password")
	rig.Run(t, "mount", "--mkdir", "-t", "tmpfs", "-o", "size=2m", "tmpfs", usb)
	t.Cleanup(func() { _, _ = rig.Try("umount", "--lazy", usb) })
	rig.Run(t, "cp", "-r", restictest.Init(t), usb+"/stowage")
	must(t, os.WriteFile(password, []byte(restictest.Password), 0o600))
	a.CLI("backup", "target", "add", "usb", usb+"/stowage", "--password-file", password)
	createOpen(a, "db", "--type", "block", "--size", "64MiB")
	onDisk(t, a, "db", "write -P 1 0 1M")
	first := shown[api.Backup](t, a, "backup", "create", "db", "--to", "usb")
	rig.Run(t, "dd", "if=/dev/urandom", "of="+dir+"/random", "bs=1M", "count=6", "status=none")
	onDisk(t, a, "db", "write -s "+dir+"/random 32M 6M")

	refusedWith(t, a, "no space left", "backup", "create", "db", "--to", "usb")
	require.Contains(t, a.CLI("events", "--severity", "error"), "no space left")
	rig.Run(t, "mount", "-o", "remount,size=64m", usb)

	// The limit keeps restic at work until the appliance is killed.
	a.CLI("backup", "target", "set", "usb", "--max-bandwidth", "8KiB")
	_, err := a.Client.CreateBackup(t.Context(), api.CreateBackup{Sources: []string{"db"}, Target: "usb"})
	must(t, err)
	rig.Eventually(t, "restic is uploading", func() bool {
		partial, _ := filepath.Glob(usb + "/stowage/data/*/*-tmp-*")
		return len(partial) > 0
	})
	a.Crash()
	require.Contains(t, a.CLI("events", "--severity", "error"), "stopped during a backup")
	_, err = a.TryCLI("doctor")
	require.Error(t, err, "exit status 1")

	a.CLI("backup", "target", "set", "usb", "--max-bandwidth", "0")
	a.CLI("backup", "create", "db", "--to", "usb")
	a.CLI("backup", "verify", "usb") // It needs the lock that the killed restic has left.
	a.CLI("backup", "restore", first.ID, "--as", "first", "--grants")
	onDisk(t, a, "first", "read -P 1 0 1M", "read -P 0 1M 63M")
	a.CLI("backup", "restore", "db", "--as", "second", "--grants")
	rig.Run(t, "qemu-img", "compare", "-f", "raw", "-F", "raw", iscsiURL(a.Volume("db")), iscsiURL(a.Volume("second")))
	findings := shown[[]api.Finding](t, a, "doctor")
	require.True(t, slices.ContainsFunc(findings, func(f api.Finding) bool {
		return f.Check == "backup-target" && f.Verdict == api.VerdictOK
	}), "doctor found %+v", findings)
}

func TestTerraformBackupTarget(t *testing.T) {
	t.Parallel()
	repository, _ := startS3(t)
	a := rig.Start(t, rig.Options{Args: []string{"--restic", restictest.Newer(t)}})
	f := newTofu(t, a)
	f.env = append(f.env, "STOWAGE_TOKEN="+a.Token)
	f.write("main.tf", fmt.Sprintf(`resource "stowage_backup_target" "offsite" {
  name          = "offsite"
  repository    = %q
  password      = "from terraform"
  env           = { AWS_ACCESS_KEY_ID = "tester", AWS_SECRET_ACCESS_KEY = %q }
  max_bandwidth = "20Mi"
  verify_every  = "168h"
}`, repository, s3Secret))
	f.expect(0, "init")
	f.expect(0, tofuApply)
	f.expect(0, tofuPlan)
	a.CLI("backup", "settings", "save", "--to", "offsite")
	a.CLI("backup", "target", "set", "offsite", "--verify-every", "0", "--append-only")
	f.expect(0, tofuApply, "1 changed")
	require.Equal(t, api.BackupTargetSettings{MaxBandwidthBytes: 20 << 20, VerifyEverySeconds: 7 * 86400},
		shown[[]api.BackupTarget](t, a, "backup", "target", "list")[0].BackupTargetSettings)
	f.expect(0, tofuDestroy)
	require.Equal(t, nil, shown[[]api.BackupTarget](t, a, "backup", "target", "list"))
}

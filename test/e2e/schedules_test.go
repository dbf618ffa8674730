package e2e

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/await"
	"stowage.dev/stowage/test/rig"
)

func TestASchedule(t *testing.T) {
	t.Parallel()
	a := rig.Start(t, rig.Options{})
	a.CLI("schedule", "create", "often", "--every", "1s", "--selector", "env=prod", "--keep-last", "2")
	createOpen(a, "db", "--type", "block", "--size", "16MiB", "--label", "env=prod")
	createOpen(a, "scratch", "--type", "block", "--size", "16MiB")
	a.CLI("snapshot", "create", "db@mine")
	awaitRun := func(what string, holds func(api.ScheduleRun) bool) {
		await.Until(t, what, func() bool {
			schedule, err := a.Client.Schedule(t.Context(), "often")
			return err == nil && schedule.LastRun != nil && holds(*schedule.LastRun)
		})
	}
	awaitRun("a snapshot has expired", func(run api.ScheduleRun) bool { return run.Expired > 0 })

	onDisk(t, a, "db", "write -P 7 0 1M")
	a.Kill()
	killedAt := time.Now()
	a.Start()
	awaitRun("it has run after the restart", func(run api.ScheduleRun) bool {
		return run.StartedAt.After(killedAt) && run.Snapshots == 1 && run.Problem == ""
	})
	a.CLI("schedule", "pause", "often")
	await.Until(t, "its last run has ended", func() bool {
		return shown[api.Schedule](t, a, "schedule", "show", "often").Job == ""
	})

	snapshots := shown[[]api.Snapshot](t, a, "snapshot", "list")
	if len(snapshots) != 3 || snapshots[0].Name != "mine" {
		t.Fatalf("the snapshots are %+v", snapshots)
	}
	onDisk(t, a, "db", "write -P 9 0 1M")
	createOpen(a, "back", "--from", "db@"+a.Volume("db").Protection.Latest[0].Name)
	onDisk(t, a, "back", "read -P 7 0 1M")
	if protection := a.Volume("scratch").Protection; !protection.None() {
		t.Errorf("a volume without the label has %+v", protection)
	}
}

func TestTerraformSchedule(t *testing.T) {
	t.Parallel()
	a := rig.Start(t, rig.Options{})
	a.CLI("volume", "create", "db", "--type", "block", "--size", "1MiB")
	f := newTofu(t, a)
	f.write("main.tf", `
resource "stowage_schedule" "nightly" {
  name      = "nightly"
  cron      = "30 2 * * MON-FRI"
  time_zone = "Europe/Berlin"
  volumes   = ["db"]
  selectors = ["env = prod"]
  keep      = { last = 0, daily = 7 }
}`)
	f.expect(0, "init")
	f.expect(0, tofuApply)
	f.expect(0, tofuPlan)

	a.CLI("schedule", "set", "nightly", "--every", "1h", "--all", "--keep-weekly", "4")
	f.expect(0, tofuApply, "1 changed")
	got := shown[api.Schedule](t, a, "schedule", "show", "nightly")
	if got.Cron != "30 2 * * mon-fri" || got.All || len(got.Volumes) != 1 || got.Keep != (api.Retention{Daily: 7}) {
		t.Errorf("the appliance has %+v", got)
	}

	must(t, os.Remove(filepath.Join(f.dir, "terraform.tfstate")))
	f.expect(0, "import stowage_schedule.nightly nightly")
	f.expect(0, tofuDestroy, "1 destroyed")
	refusedWith(t, a, "no schedule", "schedule", "show", "nightly")
}

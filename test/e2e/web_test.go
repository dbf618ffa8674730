package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/rig"
)

const scriptLabel = `<script>document.title = "ran"</script>`

// The whole walk uses the keyboard alone.
func TestWebPage(t *testing.T) {
	t.Parallel()
	appliance := rig.Start(t, rig.Options{})
	b := newBrowser(t, appliance)
	b.signIn(strings.TrimSpace(appliance.CLI("token", "create", "browser", "--role", "admin")))
	b.sees("main", "No volumes yet")
	if cookies := b.eval("document.cookie"); cookies != "" {
		t.Errorf("scripts can read %q", cookies)
	}

	if alarms := b.text("#attention"); strings.Contains(alarms, "stowage pool") {
		t.Errorf("the overview gives a command where it has a button: %s", alarms)
	}

	b.follow("Create a volume")
	b.fill("name", "db")
	b.fill("size_bytes", "64 MiB")
	b.fill("grants", rig.HostAddress)
	b.fill("labels", "note="+scriptLabel)
	b.follow("Create volume")
	b.sees("#labels", scriptLabel)
	b.sees("#recipes", "iscsiadm")
	if got := b.eval(`document.title + document.scripts.length`); got != "db · Stowage1" {
		t.Errorf("the label ran: the title and the count of scripts are %q", got)
	}

	// The chart moves with no reload.
	volume := appliance.Volume("db")
	const written = `document.querySelector("#charts .written polyline").getAttribute("points")`
	flat := b.eval("window.sameLoad = " + written)
	rig.Run(t, "qemu-io", "-f", "raw", "-c", "write -P 7 0 32M",
		fmt.Sprintf("iscsi://%s/%s/0", appliance.Host, volume.ISCSI.Target))
	rig.Eventually(t, "the chart has moved", func() bool { return b.eval(written) != flat })
	if b.eval("window.sameLoad") != flat {
		t.Error("the page was reloaded")
	}

	b.follow("Snapshot")
	b.fill("name", "first")
	b.follow("Take snapshot")
	rig.Eventually(t, "the snapshot is shown as ready", func() bool {
		return strings.Contains(b.text("#snapshots"), "ready")
	})
	rig.Eventually(t, "the notice no longer speaks of a copy", func() bool {
		return !strings.Contains(b.text("#notice"), "being copied")
	})
	b.follow("Delete")
	b.fill("confirm", "db")
	b.follow("Delete volume")
	b.sees("#notice", "is in the trash")
	b.follow("Undelete")
	b.follow("Undelete")
	b.sees("#state", "ready")
	rig.Run(t, "qemu-io", "-f", "raw", "-c", "read -P 7 0 32M",
		fmt.Sprintf("iscsi://%s/%s/0", appliance.Host, volume.ISCSI.Target))
	b.follow("Events")
	b.sees("table", "browser")

	fitsEveryScreen(t, b, appliance)
	if messages := b.console(); messages != "" {
		t.Errorf("the console says:\n%s", messages)
	}

	// A refused form keeps what was typed. Its status is the one thing that the console may mention.
	b.open("/new/volume")
	b.fill("name", "other")
	b.fill("size_bytes", "lots")
	b.follow("Create volume")
	b.sees("#size_bytes-help", "10GiB")
	const focusedAndName = `document.activeElement.value + " " + document.getElementById("name").value`
	if got := b.eval(focusedAndName); got != "lots other" {
		t.Errorf("the focused field and the name hold %q", got)
	}
	rig.Eventually(t, "the console reports the refusal", func() bool { return strings.Contains(b.console(), "422") })
}

func TestWebAlarmsUpdateUnderFocusAndSelection(t *testing.T) {
	t.Parallel()
	appliance := rig.Start(t, rig.Options{})
	path := filepath.Join(rig.TempDir(t), "spare")
	rig.Run(t, "mkdir", path)
	appliance.CLI("pool", "add", "spare", path)
	b := newBrowser(t, appliance)
	b.signIn(appliance.Token)

	// This is the state after a click on Copy without access to the clipboard.
	const command = "stowage kubernetes connect"
	b.eval(`document.querySelector("#attention [data-copy]").focus()`)
	b.eval(`getSelection().selectAllChildren(document.querySelector("#attention pre"))`)
	rig.Run(t, "mv", path, path+".gone")
	rig.Eventually(t, "the overview shows the offline pool", func() bool {
		return strings.Contains(b.text("#attention"), "offline")
	})
	if got := b.eval(`getSelection() + ", " + document.activeElement.textContent`); got != command+", Copy" {
		t.Errorf("the selection and the focus are on %q", got)
	}

	b.eval(`getSelection().selectAllChildren(document.querySelector("#attention .bad"))`)
	rig.Run(t, "mv", path+".gone", path)
	rig.Eventually(t, "the selected alarm is gone", func() bool {
		return !strings.Contains(b.text("#attention"), "offline")
	})
}

// fitsEveryScreen checks that no page scrolls sideways. STOWAGE_SCREENSHOTS names a directory for pictures.
func fitsEveryScreen(t *testing.T, b *browser, appliance *rig.Appliance) {
	long := strings.Repeat("long-name", 7)
	appliance.Create(api.CreateVolume{
		Name: long, Type: api.TypeFile, SizeBytes: 1 << 30,
		Grants: []api.Grant{{Who: "2001:db8:1234:5678::/64", RootSquash: true}},
		Labels: map[string]string{api.LabelClaimName: "uploads", api.LabelClaimNamespace: "shop"},
	})
	appliance.CLI("schedule", "create", "nightly", "--cron", "30 2 * * *", "--time-zone", "America/Los_Angeles",
		"--volume", long)
	appliance.CLI("schedule", "run", "nightly")
	const iqn = "iqn.1994-05.com.redhat:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
	appliance.CLI("group", "create", "render", "192.0.2.10-192.0.2.39", iqn)
	appliance.CLI("volume", "create", "scenes", "--type", "block", "--size", "8MiB", "--allow", "group:render,"+iqn)
	appliance.CLI("user", "create", "alice", "--uid", "1001")
	appliance.CLI("volume", "create", "old", "--type", "block", "--size", "8MiB")
	must(t, appliance.Client.DeleteVolume(t.Context(), "old"))
	hook := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer hook.Close()
	appliance.CLI("notify", "add", "chat", hook.URL)
	appliance.CLI("backup", "target", "add", "usb", filepath.Join(rig.TempDir(t), "usb"))
	appliance.CLI("backup", "create", "scenes", "--to", "usb")
	addPeer(t, appliance, rig.Start(t, rig.Options{}), "offsite")
	appliance.CLI("replication", "create", "scenes", "--to", "offsite")
	for _, screen := range []struct {
		scheme string
		width  int64
	}{{"light", 1280}, {"dark", 375}} {
		b.do(chromedp.EmulateViewport(screen.width, 800))
		scheme := emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: screen.scheme}},
		}
		if _, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, scheme); err != nil {
			t.Fatal(err)
		}
		for _, path := range []string{
			"/", "/volumes", "/volumes/db", "/volumes/scenes", "/volumes/" + long, "/snapshots", "/snapshots/db@first",
			"/trash", "/protection", "/schedules", "/schedules/nightly", "/backups", "/backup-targets", "/replications",
			"/peers", "/pools", "/clients", "/groups", "/users", "/access?client=192.0.2.11", "/nodes", "/jobs",
			"/events", "/receivers", "/tokens", "/sign-in?unsent=1",
			"/new/volume", "/new/schedule", "/new/backup-target", "/volumes/db/delete",
		} {
			b.open(path)
			if b.eval("document.documentElement.scrollWidth > innerWidth") != "false" {
				t.Errorf("%s is wider than %d pixels", path, screen.width)
			}
			// A table that scrolls inside its card hides its last column, which holds the actions.
			if b.eval(`[...document.querySelectorAll(".card")].some(c => c.scrollWidth > c.clientWidth)`) != "false" {
				t.Errorf("a table on %s is cut off at %d pixels", path, screen.width)
			}
			if dir := os.Getenv("STOWAGE_SCREENSHOTS"); dir != "" {
				picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
				if err == nil {
					err = os.WriteFile(filepath.Join(dir,
						fmt.Sprintf("%s%.20s.png", screen.scheme, strings.ReplaceAll(path, "/", "-"))), picture, 0o644)
				}
				if err != nil {
					t.Fatal(err)
				}
			}
		}
	}
}

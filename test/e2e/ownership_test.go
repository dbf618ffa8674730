package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/initiator"
	"stowage.dev/stowage/test/rig"
)

func TestAnOutdatedInventoryNeverAdmitsADeniedClient(t *testing.T) {
	t.Parallel()
	poolDir := rig.TempDir(t)
	first, second := rig.Start(t, rig.Options{}), rig.Start(t, rig.Options{})
	addDefaultPool(first, "shared", poolDir)
	for _, name := range []string{"taken-over", "old-copy", "untouched"} {
		createOpen(first, name, "--type", "block", "--size", "4MiB")
		onDisk(t, first, name, "write -P 1 0 64k")
	}
	requireDenied := func(name string, wantRebuilds int) {
		t.Helper()
		rig.Eventually(t, "the pool is online", func() bool { return first.Volume(name).State == api.StateReady })
		onDisk(t, first, "untouched", "read -P 1 0 64k")
		volume := first.Volume(name)
		if output, err := rig.Try("qemu-io", "-f", "raw", "-c", "read 0 4k", iscsiURL(volume)); err == nil {
			t.Fatalf("the denied client has read %s: %s", name, output)
		}
		manifest, err := os.ReadFile(filepath.Join(poolDir, "volumes", volume.ID, "manifest.json"))
		if err != nil || len(volume.Grants) > 0 || strings.Contains(string(manifest), rig.Network) {
			t.Fatalf("%s has the grants %v, and its manifest is %s (%v)", name, volume.Grants, manifest, err)
		}
		if got := strings.Count(first.CLI("events"), "inventory was out of date"); got != wantRebuilds {
			t.Errorf("%d events report a rebuild, want %d", got, wantRebuilds)
		}
	}

	// The first appliance returns while the second has the pool, and gets it back when the second stops.
	first.Kill()
	addDefaultPool(second, "shared", poolDir)
	second.CLI("recover")
	second.CLI("volume", "deny", "taken-over", rig.Network)
	createOpen(second, "made-elsewhere", "--type", "block", "--size", "4MiB")
	onDisk(t, second, "made-elsewhere", "write -P 2 0 64k")
	first.Start()
	requireAlarm(t, first, "is in use by the appliance")
	second.Stop()
	requireDenied("taken-over", 1)
	onDisk(t, first, "made-elsewhere", "read -P 2 0 64k")

	first.Stop()
	backup := filepath.Join(rig.TempDir(t), "data")
	rig.Run(t, "cp", "--archive", first.DataDir, backup)
	first.Start()
	first.CLI("volume", "deny", "old-copy", rig.Network)
	first.CLI("volume", "resize", "untouched", "8MiB")
	first.Stop()
	must(t, os.RemoveAll(first.DataDir))
	must(t, os.Rename(backup, first.DataDir))
	first.Start()
	requireDenied("old-copy", 2)
	onDisk(t, first, "untouched", "write 7M 4k")
}

func TestAFrozenFilesystemRaisesAnAlarmUntilItThaws(t *testing.T) {
	t.Parallel()
	ofPool, ofAdopted := rig.MountExt4(t, 64<<20), rig.MountExt4(t, 64<<20)
	a := rig.Start(t, rig.Options{})
	a.CLI("pool", "add", "cold", ofPool.Dir)
	createOpen(a, "disk", "--type", "block", "--size", "4MiB", "--pool", "cold")
	a.CLI("volume", "adopt", "theirs", ofAdopted.Dir)
	session, err := initiator.Login(initiator.Config{Address: a.Host + ":3260", Target: a.Volume("disk").ISCSI.Target})
	must(t, err)
	thaw := sync.OnceFunc(func() {
		_, _ = rig.Try("fsfreeze", "--unfreeze", ofPool.Dir)
		_, _ = rig.Try("fsfreeze", "--unfreeze", ofAdopted.Dir)
	})
	defer thaw()
	rig.Run(t, "fsfreeze", "--freeze", ofPool.Dir)
	rig.Run(t, "fsfreeze", "--freeze", ofAdopted.Dir)
	written := make(chan error, 1)
	go func() {
		_, err := session.Run(initiator.WriteFUA(0, pageOf(1)))
		written <- err
	}()
	requireAlarm(t, a, "is offline: it does not answer")
	requireAlarm(t, a, ofAdopted.Dir+" does not answer")

	thaw()
	noError(t, "the write that waited", <-written)
	rig.Eventually(t, "no alarm is left", func() bool { return !strings.Contains(overview(t, a), "does not answer") })
	must(t, session.Logout())
	onDisk(t, a, "disk", "read -P 1 0 4k")
}

func TestAdoptedVolumesAreRawWatchedAndRestorable(t *testing.T) {
	t.Parallel()
	a, dir := rig.Start(t, rig.Options{}), rig.TempDir(t)
	image := filepath.Join(dir, "vm.img")
	rig.Run(t, "qemu-img", "create", "-f", "vmdk", image, "4M")
	refusedWith(t, a, "qemu-img convert -f vmdk", "volume", "adopt", "vm", image)
	rig.Run(t, "qemu-img", "create", "-f", "raw", image, "4M")
	a.CLI("volume", "adopt", "vm", image, "--allow", rig.Network)
	onDisk(t, a, "vm", "write -P 1 0 64k")
	a.CLI("snapshot", "create", "vm@first")
	onDisk(t, a, "vm", "write -P 2 0 64k")
	whenFree(t, a, "snapshot", "restore", "vm@first", "--yes")

	must(t, os.Rename(image, image+".away"))
	requireAlarm(t, a, image+" is missing")
	if state := a.Volume("vm").State; state != api.StateOffline {
		t.Errorf("without its image, the volume is %s", state)
	}
	must(t, os.Rename(image+".away", image))
	rig.Eventually(t, "the volume is back", func() bool { return a.Volume("vm").State == api.StateReady })
	onDisk(t, a, "vm", "read -P 1 0 64k")
}

// requireAlarm waits until the web UI's overview shows a problem, and requires doctor to fail with it too.
func requireAlarm(t *testing.T, a *rig.Appliance, words string) {
	t.Helper()
	rig.Eventually(t, "the overview says "+words, func() bool { return strings.Contains(overview(t, a), words) })
	checkup, err := a.Client.Checkup(t.Context())
	must(t, err)
	if !slices.ContainsFunc(checkup.Findings, func(found api.Finding) bool {
		return found.Verdict == api.VerdictFailure && strings.Contains(found.Summary, words)
	}) {
		t.Errorf("doctor does not fail with %q: %+v", words, checkup.Findings)
	}
}

// overview signs in to the web UI, and returns the HTML of the overview's alarms.
func overview(t *testing.T, a *rig.Appliance) string {
	t.Helper()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(a.CA))
	cookies, err := cookiejar.New(nil)
	must(t, err)
	browser := http.Client{Jar: cookies, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	defer browser.CloseIdleConnections()
	response, err := browser.PostForm(a.Server+"/sign-in", url.Values{"token": {a.Token}})
	must(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	must(t, err)
	_, alarms, found := strings.Cut(string(page), `id="attention"`)
	if !found {
		t.Fatalf("signing in led to %s:\n%s", response.Status, page)
	}
	alarms, _, _ = strings.Cut(alarms, "</section>")
	return alarms
}

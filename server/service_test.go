package server_test

import (
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server"
	"stowage.dev/stowage/server/servertest"
	"stowage.dev/stowage/test/await"
	"stowage.dev/stowage/test/need"
)

func findingOf(t *testing.T, a *servertest.Appliance, check, subject string) api.Finding {
	t.Helper()
	for _, finding := range must(a.Client.Checkup(t.Context())).Findings {
		if finding.Check == check && finding.Subject == subject {
			return finding
		}
	}
	t.Fatalf("doctor has no check %s %s", check, subject)
	return api.Finding{}
}

func get(a *servertest.Appliance, path string) (status int, body string) {
	request := must(http.NewRequest(http.MethodGet, a.URL+path, nil))
	request.Header.Set("Authorization", "Bearer "+a.Token)
	reply := must(http.DefaultClient.Do(request))
	defer reply.Body.Close()
	return reply.StatusCode, string(must(io.ReadAll(reply.Body)))
}

// requireOutage checks that a service is reported as down, that the rest works, and that the service starts
// by itself after repair.
func requireOutage(t *testing.T, a *servertest.Appliance, service, cause string, repair func()) {
	t.Helper()
	await.Until(t, "doctor names the cause", func() bool {
		finding := findingOf(t, a, "service", service)
		return finding.Verdict == api.VerdictFailure && strings.Contains(finding.Summary, cause)
	})
	if _, metrics := get(a, "/metrics"); !strings.Contains(metrics, `stowage_service_up{service="`+service+`"} 0`) {
		t.Error("the metrics do not show the outage")
	}
	other := "iscsi"
	if service == other {
		other = "nfs"
	}
	if finding := findingOf(t, a, "port", other); finding.Verdict != api.VerdictOK {
		t.Errorf("%s is down too: %+v", other, finding)
	}
	repair()
	var kinds []string
	await.Until(t, "the service has started", func() bool {
		kinds = nil
		for _, event := range must(a.Client.Events(t.Context(), api.EventFilter{})).Items {
			if event.Kind == service+".failed" || event.Kind == "service.recovered" {
				kinds = append(kinds, event.Kind)
			}
		}
		return slices.Contains(kinds, "service.recovered")
	})
	if finding := findingOf(t, a, "service", service); finding.Verdict != api.VerdictOK || len(kinds) != 2 {
		t.Errorf("after the repair doctor finds %+v, and the events are %v", finding, kinds)
	}
}

// shortTempDir suits Unix sockets, whose paths are short.
func shortTempDir(t *testing.T) string {
	dir := must(os.MkdirTemp("", "stowage"))
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func TestAServiceThatCannotStartKeepsNoOtherDown(t *testing.T) {
	for service, flag := range map[string]string{"nfs": "nfs4", "csi": "csi.sock"} {
		t.Run(service, func(t *testing.T) {
			t.Parallel()
			dir := shortTempDir(t)
			obstacle := filepath.Join(dir, flag)
			must(0, os.WriteFile(obstacle, nil, 0o600))
			flags := []string{"--data-dir", dir}
			if service == "csi" {
				flags = append(flags, "--csi", "unix://"+obstacle)
			}
			requireOutage(t, servertest.Start(t, flags...), service, obstacle, func() { must(0, os.Remove(obstacle)) })
		})
	}
	t.Run("smb", func(t *testing.T) {
		t.Parallel()
		need.Program(t, "smbd")
		taken := must(net.Listen("tcp", anyPort))
		defer taken.Close()
		a := servertest.Start(t, "--data-dir", shortTempDir(t), "--smb", taken.Addr().String())
		requireOutage(t, a, "smb", "already in use", func() { taken.Close() })
	})
}

// mountImage returns a new filesystem on a loop device.
func mountImage(t *testing.T, mkfs string, sizeBytes int64) string {
	need.Root(t)
	need.Program(t, mkfs)
	image, dir := filepath.Join(t.TempDir(), "image"), shortTempDir(t)
	must(0, errors.Join(os.WriteFile(image, nil, 0o600), os.Truncate(image, sizeBytes)))
	must(0, exec.Command(mkfs, "-q", image).Run())
	need.That(t, exec.Command("mount", "-o", "loop", image, dir).Run() == nil, "a loop device")
	t.Cleanup(func() { must(0, unix.Unmount(dir, unix.MNT_DETACH)) })
	return dir
}

func TestSMBWaitsForSpaceInTheDataDirectory(t *testing.T) {
	t.Parallel()
	need.Program(t, "smbd")
	dir := mountImage(t, "mkfs.xfs", 300<<20)
	a := servertest.Start(t, "--data-dir", dir)
	filler := must(os.Create(filepath.Join(dir, "filler")))
	for offset, step := int64(0), int64(64<<20); step >= 4096; {
		if unix.Fallocate(int(filler.Fd()), 0, offset, step) == nil {
			offset += step
		} else {
			step /= 2
		}
	}
	filler.Close()
	a.Restart("--data-dir", dir, "--smb", anyPort)
	requireOutage(t, a, "smb", "is not running", func() { must(0, os.Remove(filler.Name())) })
}

func TestReadsAnswerWhileTheDataDirectoryIsFrozen(t *testing.T) {
	t.Parallel()
	need.Program(t, "fsfreeze")
	dir := mountImage(t, "mkfs.ext4", 64<<20)
	a := servertest.Start(t, "--data-dir", dir, "--default-pool", t.TempDir())
	create := func(name string) error {
		_, err := a.Client.CreateVolume(t.Context(),
			api.CreateVolume{Name: name, Type: api.TypeBlock, SizeBytes: 1 << 20})
		return err
	}
	must(0, create("before"))
	must(0, exec.Command("fsfreeze", "--freeze", dir).Run())
	thaw := sync.OnceFunc(func() { must(0, exec.Command("fsfreeze", "--unfreeze", dir).Run()) })
	defer thaw()
	created := make(chan error, 1)
	go func() { created <- create("pending") }()

	if status, body := get(a, "/readyz"); status != http.StatusServiceUnavailable || !strings.Contains(body, dir) {
		t.Errorf("/readyz answers %d %s", status, body)
	}
	paths := []string{"/healthz"}
	for _, route := range strings.Fields("volumes volumes?sort=-size volumes/before snapshots events pools nodes " +
		"tokens connections checkup") {
		paths = append(paths, api.Prefix+"/"+route)
	}
	answered := make(chan string, len(paths))
	for _, path := range paths {
		go func() {
			if status, body := get(a, path); status != http.StatusOK {
				t.Errorf("%s answers %d %s", path, status, body)
			}
			answered <- path
		}()
	}
	await.Until(t, "every read has been answered", func() bool { return len(answered) == len(paths) })
	if len(created) > 0 {
		t.Fatalf("the create did not wait: %v", <-created)
	}

	thaw()
	must(0, <-created)
	await.Until(t, "the appliance is ready", func() bool {
		status, _ := get(a, "/readyz")
		return status == http.StatusOK
	})
}

func TestAPortThatIsTakenKeepsNoVolumeFromTheOtherPorts(t *testing.T) {
	for _, service := range []string{"api", "iscsi", "nfs"} {
		t.Run(service, func(t *testing.T) {
			t.Parallel()
			a := servertest.Start(t)
			must(a.Client.CreateVolume(t.Context(),
				api.CreateVolume{Name: "db", Type: api.TypeBlock, SizeBytes: 1 << 20}))
			taken := must(net.Listen("tcp", anyPort))
			defer taken.Close()
			a.Restart("--"+service, taken.Addr().String())
			if service != "api" {
				requireOutage(t, a, service, "already in use", func() { taken.Close() })
				return
			}
			if local := must(server.ReadLocal(a.DataDir)); local.Server == a.URL {
				t.Error("client.json sends the commands, with their token, to another program's port")
			}
			taken.Close()
			await.Until(t, "the API answers", func() bool {
				_, err := a.Client.Volume(t.Context(), "db")
				return err == nil
			})
			if local := must(server.ReadLocal(a.DataDir)); local.Server != a.URL {
				t.Errorf("client.json has %s, want %s", local.Server, a.URL)
			}
		})
	}
}

package server_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/api/client"
	"stowage.dev/stowage/server"
	"stowage.dev/stowage/server/auth"
	"stowage.dev/stowage/server/servertest"
)

const anyPort = "127.0.0.1:0"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func expectRefusal(t *testing.T, config server.Config, words ...string) {
	t.Helper()
	a, err := server.Start(t.Context(), config, "test", slog.New(slog.DiscardHandler))
	if err == nil {
		t.Fatalf("it started, and stopped with %v", a.Stop())
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q lacks %q", err, word)
		}
	}
}

func TestAFirstStartMakesAllItNeedsAndARestartKeepsIt(t *testing.T) {
	a := servertest.Start(t)
	token, id := a.Token, must(a.Client.Info(t.Context())).ID
	volume := must(a.Client.CreateVolume(t.Context(),
		api.CreateVolume{Name: "db", Type: api.TypeBlock, SizeBytes: 1 << 20}))
	a.Restart()

	info := must(a.Client.Info(t.Context()))
	if a.Token != token || info.ID != id || must(a.Client.Volume(t.Context(), "db")).ID != volume.ID {
		t.Error("the token, the ID or the volume changed")
	}
	for _, port := range []int{info.APIPort, info.ISCSIPort, info.NFSPort} {
		must(net.Dial("tcp", fmt.Sprint("127.0.0.1:", port))).Close()
	}
	if local := must(server.ReadLocal(a.DataDir)); local.Server != a.URL || local.Token != token ||
		info.PublicURL != "" {
		t.Errorf("the data directory names %s, and the public URL is %q", local.Server, info.PublicURL)
	}
	for _, entry := range must(os.ReadDir(a.DataDir)) {
		if mode := must(entry.Info()).Mode(); mode.IsRegular() && mode != 0o600 && entry.Name() != "ca.crt" {
			t.Errorf("%s has the mode %v", entry.Name(), mode)
		}
	}
	if log := a.Log(); strings.Count(log, "stowage token create") != 1 || strings.Contains(log, token) {
		t.Error("the log must say once how to sign in, and never hold the token")
	}
	a.Stop()
	if _, err := server.ReadLocal(a.DataDir); !errors.Is(err, server.ErrNotRunning) {
		t.Errorf("after the stop: %v", err)
	}
}

func TestNobodyLocksThemselvesOut(t *testing.T) {
	a := servertest.Start(t)
	must(0, a.Client.RevokeToken(t.Context(), auth.LocalName))
	if _, err := a.Client.Info(t.Context()); api.CodeOf(err) != api.CodeUnauthenticated {
		t.Errorf("the revoked token: %v", err)
	}
	must(must(client.New(must(server.ReadLocal(a.DataDir)).Config())).Info(t.Context()))

	a.Stop()
	must(0, os.WriteFile(filepath.Join(a.DataDir, "client.json"), []byte("{"), 0o600))
	a.Restart()
	must(a.Client.Info(t.Context()))
}

func TestAStartThatCannotWorkSaysWhy(t *testing.T) {
	a := servertest.Start(t)
	expectRefusal(t, server.Config{DataDir: a.DataDir}, "another server", "--data-dir")

	dir := t.TempDir()
	taken := server.Address(strings.TrimPrefix(a.URL, "http://"))
	expectRefusal(t, server.Config{DataDir: dir, API: taken, NFS: taken}, string(taken), "already in use",
		"--api off", "--nfs off")
	expectRefusal(t, server.Config{DataDir: dir, TLSCert: "a.pem"}, "--tls-key")
	expectRefusal(t, server.Config{DataDir: dir, API: anyPort, TLSCert: "a.pem", TLSKey: "b.pem"}, "--tls-cert a.pem")
	expectRefusal(t, server.Config{DataDir: filepath.Join(dir, "lock")}, "not a directory", "--data-dir")

	// None of those kept the lock.
	must(0, os.WriteFile(filepath.Join(dir, "appliance.json"), []byte(`{"version": 2, "id": {}}`), 0o600))
	expectRefusal(t, server.Config{DataDir: dir}, "newer version")
}

func TestListenersCanBeOff(t *testing.T) {
	a := servertest.Start(t, "--iscsi", "off", "--nfs", "off")
	if info := must(a.Client.Info(t.Context())); info.ISCSIPort != 0 || info.NFSPort != 0 || info.SMBPort != 0 {
		t.Errorf("got %+v", info)
	}
	dir := t.TempDir()
	quiet := must(server.Start(t.Context(), server.Config{DataDir: dir, ISCSI: anyPort}, "test",
		slog.New(slog.DiscardHandler)))
	if _, err := os.Stat(filepath.Join(dir, "client.json")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("with the API off, client.json: %v", err)
	}
	must(0, quiet.Stop())
}

func TestAGivenCertificateIsServedAndLocalCommandsTrustIt(t *testing.T) {
	dir := t.TempDir()
	authority := must(auth.OpenAuthority(dir, time.Now()))
	must(authority.Certificate([]string{"localhost"}, time.Now()))
	both := filepath.Join(dir, "api.pem")
	a := servertest.Start(t, "--tls-cert", both, "--tls-key", both)
	if info := must(a.Client.Info(t.Context())); !strings.HasPrefix(a.URL, "https://localhost:") || info.CA != "" {
		t.Errorf("it is at %s, and offers the CA %q", a.URL, info.CA)
	}
	must(must(client.New(client.Config{Server: a.URL, Token: a.Token, CA: []byte(authority.PEM())})).Info(t.Context()))
}

func TestSystemdIsNotifiedOfReadinessHealthAndTheStop(t *testing.T) {
	dir := must(os.MkdirTemp("", "notify")) // A socket's path is short.
	defer os.RemoveAll(dir)
	systemd := must(net.ListenPacket("unixgram", filepath.Join(dir, "socket")))
	defer systemd.Close()
	t.Setenv("NOTIFY_SOCKET", systemd.LocalAddr().String())
	t.Setenv("WATCHDOG_USEC", "150000")
	t.Setenv("WATCHDOG_PID", "")
	await := func(want string) {
		must(0, systemd.SetReadDeadline(time.Now().Add(time.Minute)))
		for message := make([]byte, 64); ; {
			if n, _, err := systemd.ReadFrom(message); err != nil {
				t.Fatalf("waiting for %s: %v", want, err)
			} else if string(message[:n]) == want {
				return
			}
		}
	}

	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- server.Run(ctx, server.Config{DataDir: dir, API: anyPort}, "test", io.Discard) }()
	await("READY=1")
	reply := must(http.Get(must(server.ReadLocal(dir)).Server + "/readyz"))
	reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		t.Errorf("/readyz answers %s", reply.Status)
	}
	await("WATCHDOG=1")
	stop()
	await("STOPPING=1")
	must(0, <-ended)
}

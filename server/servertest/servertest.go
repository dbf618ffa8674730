// Package servertest runs a complete appliance inside a test's own process, on free loopback ports.
package servertest

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/spf13/pflag"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/api/client"
	"stowage.dev/stowage/server"
)

// Appliance is a running appliance. Its ports stay the same from one start to the next only if flags fix them.
type Appliance struct {
	URL     string
	Token   string // An admin's.
	CA      string // PEM; empty over plain HTTP.
	Client  *client.Client
	DataDir string

	t       testing.TB
	logPath string
	running *server.Appliance
}

// Start runs an appliance until the test ends, and shows its log if the test fails. The flags are those of `stowage
// serve`.
func Start(t testing.TB, flags ...string) *Appliance {
	t.Helper()
	dir := t.TempDir()
	a := &Appliance{t: t, DataDir: filepath.Join(dir, "data"), logPath: filepath.Join(dir, "log")}
	t.Cleanup(func() {
		a.Stop()
		if log := a.Log(); t.Failed() {
			t.Logf("the appliance's log ends:\n%s", log[max(0, len(log)-4096):])
		}
	})
	a.Restart(flags...)
	return a
}

// Restart stops the appliance if it runs, and starts it again on the same data directory.
func (a *Appliance) Restart(flags ...string) {
	a.t.Helper()
	a.Stop()
	var config server.Config
	set := pflag.NewFlagSet("serve", pflag.ContinueOnError)
	config.AddFlags(set)
	const anyPort = "127.0.0.1:0"
	defaults := []string{"--data-dir", a.DataDir, "--api", anyPort, "--iscsi", anyPort, "--nfs", anyPort}
	a.must(set.Parse(append(defaults, flags...)))
	logger := slog.New(slog.NewTextHandler(appender(a.logPath), &slog.HandlerOptions{Level: slog.LevelDebug}))
	var err error
	a.running, err = server.Start(a.t.Context(), config, "test", logger)
	a.must(err)
	local := a.running.Local()
	a.URL, a.Token, a.CA, a.DataDir = local.Server, local.Token, local.CA, config.DataDir
	a.Client, err = client.New(local.Config())
	a.must(err)
}

// Stop ends the appliance as SIGTERM does.
func (a *Appliance) Stop() {
	a.t.Helper()
	if a.Client != nil {
		a.Client.Close()
	}
	if running := a.running; running != nil {
		a.running = nil
		a.must(running.Stop())
	}
}

// NewToken makes a token, and returns its secret and a client that uses it.
func (a *Appliance) NewToken(name string, role api.Role) (string, *client.Client) {
	a.t.Helper()
	token, err := a.Client.CreateToken(a.t.Context(), api.CreateToken{Name: name, Role: role})
	a.must(err)
	c, err := client.New(client.Config{Server: a.URL, Token: token.Secret, CA: []byte(a.CA)})
	a.must(err)
	a.t.Cleanup(c.Close)
	return token.Secret, c
}

// Log returns all that the appliance has logged, at every level.
func (a *Appliance) Log() string {
	text, _ := os.ReadFile(a.logPath) // It is absent until the first line.
	return string(text)
}

func (a *Appliance) must(err error) {
	a.t.Helper()
	if err != nil {
		a.t.Fatal(err)
	}
}

// appender writes to the file at its path without keeping it open, so that tests can count the appliance's file
// descriptors.
type appender string

func (path appender) Write(line []byte) (int, error) {
	file, err := os.OpenFile(string(path), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	return file.Write(line)
}

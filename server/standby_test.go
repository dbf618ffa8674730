package server

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"stowage.dev/stowage/store/filelock"
)

func TestTheStandbysSettingsGoTogether(t *testing.T) {
	const fence = "--standby --fence-command=true "
	for args, words := range map[string]string{
		fence + "--floating-address=192.0.2.50/24":   "",
		fence + "--floating-address=192.0.2.50/32":   "",
		fence + "--floating-address=2001:DB8::50/64": "",
		fence + "--floating-address=192.0.2.50":      "prefix length",
		fence + "--floating-address=nas.example/24":  "prefix length",
		fence + "--floating-address=192.0.2.0/24":    "address of a network",
		fence + "--floating-address=127.0.0.2/8":     "cannot reach",
		fence:                                        "needs --floating-address",
		"--standby --floating-address=192.0.2.50/24": "needs --fence-command",
		"--floating-address=192.0.2.50/24":           "without --standby",
		"--fence-command=true":                       "without --standby",
	} {
		var config Config
		flags := pflag.NewFlagSet("serve", pflag.ContinueOnError)
		config.AddFlags(flags)
		err := flags.Parse(append(strings.Fields(args), "--data-dir", t.TempDir()))
		if err == nil {
			err = config.complete()
		}
		if (err == nil) != (words == "") || err != nil && !strings.Contains(err.Error(), words) {
			t.Errorf("%s gave %v, want %q", args, err, words)
		}
		if err == nil && string(config.Advertise) != config.Standby.FloatingAddress.Addr().String() {
			t.Errorf("with %s, clients are sent to %q", args, config.Advertise)
		}
	}
}

// crashedElsewhere returns a data directory in which the host "other" has been active with --standby.
func crashedElsewhere(t *testing.T) (dir string) {
	dir = t.TempDir()
	for name, text := range map[string]string{
		"standby/active.json": `{"version": 1, "content": {"host": "other", "running": true}}`,
		"standby/other.host":  "",
		clientFile:            `{"server": "http://127.0.0.1:1", "token": "secret"}`,
	} {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestAServerWithoutStandbyCannotSkipTheFence(t *testing.T) {
	a, err := Start(t.Context(), Config{DataDir: crashedElsewhere(t)}, "test", slog.New(slog.DiscardHandler))
	if err == nil {
		t.Fatalf("it started, and stopped with %v", a.Stop())
	}
	if !strings.Contains(err.Error(), `host "other"`) {
		t.Errorf("got %v", err)
	}
}

func TestACommandDoesNotSendTheTokenToAnotherHostsLoopbackPort(t *testing.T) {
	dir := crashedElsewhere(t)
	lock, err := filelock.Open(filepath.Join(dir, lockFile))
	if err != nil {
		t.Fatal(err)
	}
	defer lock.Close()
	if _, err := ReadLocal(dir); err == nil || !strings.Contains(err.Error(), "run the command there") {
		t.Errorf("got %v", err)
	}
}

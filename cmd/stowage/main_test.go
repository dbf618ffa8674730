package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/rogpeppe/go-internal/testscript"
	"github.com/spf13/pflag"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/released"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"stowage": main}) }

// TestScripts runs the real binary, as both server and client, on free ports of loopback.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata/script",
		Setup: func(env *testscript.Env) error {
			env.Setenv("STOWAGE_DATA_DIR", filepath.Join(env.WorkDir, "data"))
			for _, listener := range []string{"STOWAGE_API", "STOWAGE_ISCSI", "STOWAGE_NFS"} {
				env.Setenv(listener, "127.0.0.1:0")
			}
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"ready": awaitReady, "capture": capture, "exits": exits,
		},
	})
}

// awaitReady waits for the server's first start, and sets $SERVER.
func awaitReady(script *testscript.TestScript, _ bool, _ []string) {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if text, err := os.ReadFile(filepath.Join(script.Getenv("STOWAGE_DATA_DIR"), "client.json")); err == nil {
			var local struct{ Server string }
			script.Check(json.Unmarshal(text, &local))
			script.Setenv("SERVER", local.Server)
			return
		}
	}
	script.Fatalf("the server did not become ready")
}

// exits STATUS ARGUMENTS... runs stowage, and requires that exit status.
func exits(script *testscript.TestScript, _ bool, args []string) {
	exit, failed := errors.AsType[*exec.ExitError](script.Exec("stowage", args[1:]...))
	if !failed || fmt.Sprint(exit.ExitCode()) != args[0] {
		script.Fatalf("the command ended with %v, not with the status %s", exit, args[0])
	}
}

// capture NAME PATTERN sets a variable to the pattern's first group in the last standard output.
func capture(script *testscript.TestScript, _ bool, args []string) {
	match := regexp.MustCompile("(?m)" + args[1]).FindStringSubmatch(script.ReadFile("stdout"))
	if match == nil {
		script.Fatalf("nothing matches %s", args[1])
	}
	script.Setenv(args[0], match[1])
}

func TestTheReferenceIsCurrent(t *testing.T) {
	const path = "../../docs/reference.md"
	want := reference(newRoot())
	if released.Updating() {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	got, _ := os.ReadFile(path)
	if diff := cmp.Diff(string(got), want); diff != "" {
		t.Errorf("run this test with STOWAGE_TEST_UPDATE=1 to rewrite %s:\n%s", path, diff)
	}
}

func TestTheCommandLineLosesNothingThatWasReleased(t *testing.T) {
	var facts []string
	common := map[string]bool{"server": true, "token": true, "ca": true, "data-dir": true, "output": true}
	for _, command := range leafCommands(newRoot()) {
		var shared []string
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			names := "--" + flag.Name + either(flag.Shorthand != "", " -"+flag.Shorthand, "")
			if common[flag.Name] {
				shared = append(shared, names)
			} else {
				facts = append(facts,
					fmt.Sprintf("%s %s %s=%s", command.CommandPath(), names, flag.Value.Type(), flag.DefValue))
			}
		})
		// A usage with an optional, repeated part still takes the form that spells that part out once.
		narrow := strings.Replace(command.Use, "[@SNAPSHOT]...", "@SNAPSHOT", 1)
		for _, use := range []string{command.Use, narrow} {
			facts = append(facts, strings.Join(append([]string{command.Parent().CommandPath(), use}, shared...), " "))
		}
		for _, alias := range command.Aliases {
			facts = append(facts, command.CommandPath()+" is also "+alias)
		}
	}
	released.Check(t, "testdata/released.txt", facts)
}

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	for _, leaf := range leafCommands(newRoot()) {
		if !strings.Contains(leaf.Example, leaf.CommandPath()) {
			t.Errorf("%s has no example", leaf.CommandPath())
		}
		for line := range strings.Lines(leaf.Example) {
			line, _, _ = strings.Cut(line, " > ")
			words := strings.Fields(line)
			start := slices.Index(words, "stowage")
			if start < 0 {
				continue
			}
			command, rest, err := newRoot().Find(words[start+1:])
			if err == nil {
				err = command.ParseFlags(rest)
			}
			if err == nil {
				err = command.ValidateArgs(command.Flags().Args())
			}
			if err != nil || command.HasSubCommands() {
				t.Errorf("%s: %v", line, err)
			}
		}
	}
}

func TestOthersTextCannotDriveTheTerminal(t *testing.T) {
	const hostile = "é\x1b[2J\u009b\a\r\t\u202e\U000e0001\x7f"
	const want = `é\u001b[2J\u009b\u0007\u000d\u0009\u202e\udb40\udc01\u007f`
	var stdout strings.Builder
	out := &printer{format: formatTable, stdout: &stdout}
	row := func(text string) []string { return []string{text} }
	if err := showList(out, []string{hostile + "\n"}, "A", row); err != nil ||
		stdout.String() != "A\n"+want+`\u000a`+"\n" {
		t.Errorf("a table: %q, %v", stdout.String(), err)
	}
	stdout.Reset()
	out.format = formatJSON
	var decoded []string
	if err := showList(out, []string{hostile}, "A", row); err != nil ||
		strings.ContainsAny(stdout.String(), "\x1b\u009b\u202e\x7f") ||
		json.Unmarshal([]byte(stdout.String()), &decoded) != nil || decoded[0] != hostile {
		t.Errorf("JSON: %q, %v", stdout.String(), err)
	}
}

func TestTopRanksByTheWorkOfTheLastInterval(t *testing.T) {
	connection := func(volume, address string, since int64, written, operations uint64) api.Connection {
		return api.Connection{VolumeID: volume, VolumeName: volume, Protocol: api.ProtocolNFS4, Address: address,
			Since: time.Unix(since, 0),
			Counters: api.Counters{
				WrittenBytes: written, Operations: operations, BusyNanos: operations * uint64(time.Millisecond),
			}}
	}
	before := []api.Connection{
		connection("old", "a", 1, 1<<40, 9000), connection("web", "a", 1, 1024, 10),
		connection("web", "b", 1, 1<<30, 50), connection("gone", "a", 1, 5, 5),
	}
	after := []api.Connection{
		connection("old", "a", 1, 1<<40, 9000), connection("web", "a", 1, 3072, 14), connection("web", "b", 2, 4096, 2),
	}
	out := &printer{}
	out.describeLoads(measure(before, after, 2*time.Second), time.Time{})
	const want = `00:00:00  volumes in use: 2  read: 0 B/s  written: 3 KiB/s

READ/S      WRITTEN/S   OPS/S    LATENCY    ERRORS/S  VOLUME AND CLIENTS
0 B         3 KiB       3        1.00 ms    0         web
0 B         2 KiB       1        1.00 ms    0           nfs4 b
0 B         1 KiB       2        1.00 ms    0           nfs4 a
0 B         0 B         0        -          0         old
0 B         0 B         0        -          0           nfs4 a
`
	if diff := cmp.Diff(want, out.result.String()); diff != "" {
		t.Error(diff)
	}
}

package server

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
)

func resolve(t *testing.T, file string, env map[string]string, args ...string) (Config, error) {
	path := filepath.Join(t.TempDir(), "stowage.yaml")
	if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	var config Config
	flags := pflag.NewFlagSet("serve", pflag.ContinueOnError)
	config.AddFlags(flags)
	err := flags.Parse(args)
	if err == nil {
		err = config.Resolve(flags, func(name string) string {
			if name == "STOWAGE_CONFIG" {
				return path
			}
			return env[name]
		})
	}
	config.File = ""
	return config, err
}

func TestAFlagBeatsAVariableWhichBeatsTheFile(t *testing.T) {
	got, err := resolve(t, "api: :1\niscsi: :1\nnfs: :1\n",
		map[string]string{"STOWAGE_API": ":2", "STOWAGE_ISCSI": ":2"}, "--api", ":3")
	if err != nil || got.API != ":3" || got.ISCSI != ":2" || got.NFS != ":1" || got.SMB != "" ||
		got.TrashKeep != 72*time.Hour {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestTheFileMayBeWrittenAsPeopleWriteIt(t *testing.T) {
	const clean = "data-dir: /srv/s\napi: \"[::1]:1\"\niscsi: off\nadvertise: nas.example.com\n" +
		"trash-keep: 168h\ninsecure-http: true\nlog-level: warn\n"
	want := Config{
		DataDir: "/srv/s", API: "[::1]:1", NFS: ":2049", Advertise: "nas.example.com",
		NFSLease: 30 * time.Second, TrashKeep: 7 * day, InsecureHTTP: true, LogLevel: slog.LevelWarn,
	}
	for _, file := range []string{
		clean,
		"\uFEFF" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"---\n# Settings\n" + clean + "---\n",
		strings.NewReplacer("data-dir", "Data_Dir", "off", "false", "nas.example.com", "NAS.example.com.", "168h",
			"7 d", "true", "Yes", "warn", "WARNING").Replace(clean),
	} {
		if got, err := resolve(t, file, nil); got != want || err != nil {
			t.Errorf("%q gives %+v, %v", file, got, err)
		}
	}
	if got, err := resolve(t, "# Nothing yet.\n", nil); got.API != "127.0.0.1:8460" || err != nil {
		t.Errorf("a file of comments gives %+v, %v", got, err)
	}
}

func TestABadSettingIsNamedWithItsLine(t *testing.T) {
	for file, want := range map[string]string{
		"api: :1\n\nisci: :2\n":         `line 3: unknown key "isci"; the keys are advertise, api,`,
		"config: other.yaml\n":          `line 1: unknown key "config"`,
		"api: :1\nAPI: :2\n":            "line 2: api was set on line 1 already",
		"nfs:\n":                        "line 1: nfs takes one plain value",
		"nfs:\n  port: 1\n":             "line 1: nfs takes one plain value",
		"api = :1\n":                    "line 1: write one `key: value`",
		"api: [::1]:1\n":                "quote a value that starts with [",
		"api: 8460\n":                   `line 1: api: "8460" is not valid: write :PORT`,
		"api: :65536\n":                 "a port is a number up to 65535",
		"nfs-lease: 30\n":               "write a time with its unit",
		"nfs-lease: 0s\n":               "between 1s and 1h",
		"trash-keep: -1h\n":             "between 1s and",
		"advertise: nas:8460\n":         "no scheme or port",
		"advertise: 192.0.2.256\n":      "no scheme or port",
		"advertise: a b\n":              "no scheme or port",
		"advertise: 0.0.0.0\n":          "no other machine can reach",
		"log-json: perhaps\n":           "use true or false",
		strings.Repeat("# a\n", 20_000): "over 64 KiB",
	} {
		if _, err := resolve(t, file, nil); err == nil || !strings.Contains(err.Error(), want) ||
			!strings.Contains(err.Error(), "stowage.yaml") {
			t.Errorf("%.40q: %v, want %q", file, err, want)
		}
	}
	if _, err := resolve(t, "", map[string]string{"STOWAGE_NFS_LEASE": "soon"}); err == nil ||
		!strings.HasPrefix(err.Error(), `STOWAGE_NFS_LEASE: "soon"`) {
		t.Errorf("a bad variable gives %v", err)
	}
}

func TestDefaultInterface(t *testing.T) {
	const routes = "Iface\tDestination\tGateway\tFlags\tRefCnt\tUse\tMetric\tMask\tMTU\n" +
		"tun0\t00000000\t00000000\t0001\t0\t0\t0\t00000080\t0\n" +
		"eth1\t00000000\t010200C0\t0003\t0\t0\t100\t00000000\t0\n"
	if got := defaultInterface(routes); got != "eth1" {
		t.Errorf("got %q", got)
	}
}

package server

import (
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"testing"
)

func TestEveryPathSettingIsExpandedAsByAShell(t *testing.T) {
	t.Setenv("HOME", "/home/a$b")
	t.Setenv("DISK", "/srv")
	root, err := user.Lookup("root")
	if err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]string{
		"~/s": "/home/a$b/s", "$HOME/s": "/home/a$b/s", "${DISK}/s": "/srv/s", "/mnt$DISK": "/mnt/srv",
		"~root/s": root.HomeDir + "/s", "/a$$b": "/a$b", "/a~b": "/a~b",
	} {
		var file string
		for _, key := range []string{"data-dir", "default-pool", "preset-tokens"} {
			file += key + ": " + text + "\n"
		}
		got, err := resolve(t, file+"csi: unix://"+text, map[string]string{"STOWAGE_TLS_CERT": text}, "--tls-key="+text)
		csi := strings.TrimPrefix(got.CSI, "unix://")
		for i, path := range []string{got.DataDir, got.DefaultPool, got.PresetTokens, got.TLSCert, got.TLSKey, csi} {
			if path != want || err != nil {
				t.Errorf("%q gives %q in setting %d, want %q: %v", text, path, i, want, err)
			}
		}
	}
}

func TestAPathThatCouldStartAnEmptyApplianceIsRefused(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	t.Setenv("UNSET", "")
	literal := filepath.Join(dir, "$UNSET")
	for _, path := range []string{"~/old", literal} {
		if err := os.MkdirAll(path, 0o700); err != nil {
			t.Fatal(err)
		}
	}
	for text, want := range map[string]string{
		"$UNSET/s":        "$UNSET is not set",
		"~no-such-user/s": "~no-such-user is unknown",
		"~/old":           filepath.Join(dir, "~/old"),
		"./data":          "could mean " + filepath.Join(dir, "data") + " or ",
	} {
		if _, err := resolve(t, "data-dir: "+text, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
	if got, err := resolve(t, "data-dir: "+literal, nil); got.DataDir != literal || err != nil {
		t.Errorf("a directory with a dollar sign in its name gives %q, %v", got.DataDir, err)
	}
}

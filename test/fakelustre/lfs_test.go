package fakelustre

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestTheStandInRepeatsTheTranscripts(t *testing.T) {
	root := t.TempDir()
	mount := filepath.Join(root, "mnt/lustre")
	for _, name := range []string{"vol1", "full", "plain", "s", "s2", "s3"} {
		must(t, os.MkdirAll(filepath.Join(mount, name), 0o755))
	}
	New(t, mount, Site{})
	text, err := os.ReadFile("testdata/transcripts.txt")
	must(t, err)

	compared := 0
	for _, entry := range strings.Split(string(text), "\n$ ")[1:] {
		command, want, _ := strings.Cut(entry, "\n")
		args := strings.Fields(strings.TrimSuffix(command, ">/dev/null"))
		switch args[0] {
		case "lfs":
			var stdout, stderr bytes.Buffer
			status := LFS(root, args[1:], &stdout, &stderr)
			if got := transcript(&stdout, &stderr, status); got != want {
				t.Errorf("%s printed\n%swant\n%s", command, got, want)
			}
			compared++
		case "lctl":
			s, err := openState(mount)
			must(t, err)
			s.Site.Enforced = true
			must(t, s.close())
		case "setpriv":
			must(t, os.WriteFile(filepath.Join(mount, "vol1/small"), bytes.Repeat([]byte{1}, 4<<20), 0o644))
		default:
			must(t, exec.Command("sh", "-c", strings.ReplaceAll(command, "/mnt/lustre", mount)).Run())
		}
	}
	if compared < 50 {
		t.Errorf("only %d commands were compared", compared)
	}
}

func transcript(stdout, stderr *bytes.Buffer, status int) string {
	text := ""
	if stdout.Len() > 0 {
		text += "--- stdout\n" + stdout.String()
	}
	if stderr.Len() > 0 {
		text += "--- stderr\n" + stderr.String()
	}
	return text + fmt.Sprintf("--- exit %d\n", status)
}

// Package systemd holds the tests of the unit file. Package e2e runs the unit under systemd.
package systemd

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"stowage.dev/stowage/test/need"
)

// callSet holds the names of system calls, in lower case and without underscores.
type callSet map[string]bool

func normalize(name string) string { return strings.ToLower(strings.ReplaceAll(name, "_", "")) }

// add adds system calls, and the members of systemd's groups such as @system-service.
func (s callSet) add(t *testing.T, names ...string) {
	for _, name := range names {
		if s[normalize(name)] {
			continue
		}
		s[normalize(name)] = true
		if strings.HasPrefix(name, "@") {
			output, err := exec.Command("systemd-analyze", "syscall-filter", name).Output()
			if err != nil {
				t.Fatal(err)
			}
			s.add(t, strings.Fields(regexp.MustCompile(`#.*`).ReplaceAllString(string(output), ""))...)
		}
	}
}

// A call that the filter blocks gives ENOSYS. The server takes that for an old kernel, so nothing else would show it.
func TestFilterAllowsEverySystemCallOfTheServer(t *testing.T) {
	need.Program(t, "systemd-analyze")
	unit, err := os.ReadFile("stowage.service")
	if err != nil {
		t.Fatal(err)
	}
	allowed, known := callSet{}, callSet{}
	for _, line := range regexp.MustCompile(`(?m)^SystemCallFilter=(.*)`).FindAllStringSubmatch(string(unit), -1) {
		allowed.add(t, strings.Fields(line[1])...)
	}
	known.add(t, "@known")
	delete(known, "syscall") // unix.Syscall only makes the call that its first argument names.

	// A call appears as its number, or as a function of package unix that has its name.
	use, checked := regexp.MustCompile(`unix\.(?:SYS_(\w+)|(\w+)\()`), 0
	visit := func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case path == "../../server/csi", entry.IsDir() && strings.HasSuffix(path, "test"):
			return fs.SkipDir // The unit runs neither a CSI node nor test helpers.
		case !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go"):
			return nil
		}
		source, err := os.ReadFile(path)
		for _, match := range use.FindAllStringSubmatch(string(source), -1) {
			if name := normalize(match[1] + match[2]); match[1] != "" || known[name] {
				checked++
				if !allowed[name] {
					t.Errorf("%s calls %s, which SystemCallFilter blocks", path, name)
				}
			}
		}
		return err
	}
	for _, dir := range []string{"../../gateway", "../../server", "../../store"} {
		if err := filepath.WalkDir(dir, visit); err != nil {
			t.Fatal(err)
		}
	}
	if checked == 0 {
		t.Error("no system call was found in the source")
	}
}

package durable

import (
	"os"
	"path/filepath"
	"testing"
)

func TestWriteFileSetsTheModeAndLeavesNothingElse(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "a", "b")
	path := filepath.Join(dir, "secret")
	for _, err := range []error{
		MkdirAll(dir, 0o700), WriteFile(path, []byte("old"), 0o644), WriteFile(path, []byte("new"), 0o600),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	data, _ := os.ReadFile(path)
	info, _ := os.Stat(path)
	names, _ := os.ReadDir(dir)
	if string(data) != "new" || info.Mode() != 0o600 || len(names) != 1 {
		t.Errorf("the file holds %q with mode %v, among %v", data, info.Mode(), names)
	}
	if MkdirAll(path, 0o700) == nil {
		t.Error("MkdirAll accepted a file in place of a directory")
	}
}

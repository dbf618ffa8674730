// Package need skips a test that lacks something, and names it. With STOWAGE_TEST_STRICT=1, as in CI,
// it fails the test instead.
package need

import (
	"os"
	"os/exec"
	"testing"
)

// That requires a condition; what names it, as in "a filesystem with xattrs".
func That(t testing.TB, holds bool, what string) {
	t.Helper()
	switch {
	case holds:
	case os.Getenv("STOWAGE_TEST_STRICT") == "1":
		t.Fatalf("this test needs %s", what)
	default:
		t.Skipf("this test needs %s", what)
	}
}

// Program requires programs on PATH.
func Program(t testing.TB, names ...string) {
	t.Helper()
	for _, name := range names {
		_, err := exec.LookPath(name)
		That(t, err == nil, "the program "+name)
	}
}

// Root requires the test to run as root.
func Root(t testing.TB) {
	t.Helper()
	That(t, os.Geteuid() == 0, "root")
}

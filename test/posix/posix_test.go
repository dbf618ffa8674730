// Package posix runs go-fuse's posixtest suite. test/e2e runs it on an NFS mount in a guest. Run on its own, it runs
// one test in a temporary directory, as a control.
package posix

import (
	"flag"
	"os"
	"testing"

	"github.com/hanwen/go-fuse/v2/posixtest"
)

var parent = flag.String("dir", "", "where to run the tests")

func TestPOSIX(t *testing.T) {
	tests := posixtest.All
	if *parent == "" {
		*parent, tests = t.TempDir(), map[string]func(*testing.T, string){"FileBasic": posixtest.FileBasic}
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			dir, err := os.MkdirTemp(*parent, name)
			if err != nil {
				t.Fatal(err)
			}
			test(t, dir)
		})
	}
}

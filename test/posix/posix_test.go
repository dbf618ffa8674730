// Package posix runs go-fuse's posixtest in a folder: on a mount in a guest for test/e2e, and otherwise in a
// temporary one, as a control.
package posix

import (
	"flag"
	"os"
	"testing"

	"github.com/hanwen/go-fuse/v2/posixtest"
)

var folder = flag.String("folder", "", "where to run the tests")

func TestPOSIX(t *testing.T) {
	tests := posixtest.All
	if *folder == "" {
		*folder, tests = t.TempDir(), map[string]func(*testing.T, string){"FileBasic": posixtest.FileBasic}
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			dir, err := os.MkdirTemp(*folder, name)
			if err != nil {
				t.Fatal(err)
			}
			test(t, dir)
		})
	}
}

package e2e

import (
	"os"
	"strings"
	"testing"

	"stowage.dev/stowage/test/need"
	"stowage.dev/stowage/test/require"
	"stowage.dev/stowage/test/rig"
)

// checkAPIExample runs the first example of docs/api.md against the packaged service. Only what it runs with sudo is
// run as root.
func checkAPIExample(t *testing.T, guest *rig.Guest) {
	need.Program(t, "curl")
	page, err := os.ReadFile(rig.Path(t, "docs", "api.md"))
	must(t, err)
	_, example, _ := strings.Cut(string(page), "```sh\n")
	example, _, _ = strings.Cut(example, "```")
	output := guest.Run(t, `cd "$(mktemp -d)"; chmod 755 .
		sudo() { "$@"; }
		curl() { setpriv --reuid 1234 --regid 1234 --clear-groups curl --noproxy '*' --silent --show-error "$@"; }
		`+strings.NewReplacer(`"db"`, `"example"`, "10737418240", "1048576").Replace(example))
	require.Contains(t, output, `"name":"example"`)
}

package host

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// MountsOf describes the mounts of some block devices in all mount namespaces, each with a process that sees it.
// A device is given by its number, as "MAJOR:MINOR".
func MountsOf(devices []string) []string {
	var found []string
	seen := map[string]bool{}
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		// Processes end during the scan, so each error only skips one.
		namespace, err := os.Readlink(process + "/ns/mnt")
		if err != nil || seen[namespace] {
			continue
		}
		file, err := os.Open(process + "/mountinfo")
		if err != nil {
			continue
		}
		seen[namespace] = true
		mounts, _ := mountinfo.GetMountsFromReader(file, func(mount *mountinfo.Info) (skip, stop bool) {
			return !slices.Contains(devices, fmt.Sprintf("%d:%d", mount.Major, mount.Minor)), false
		})
		file.Close()
		if len(mounts) > 0 {
			name, _ := os.ReadFile(process + "/comm")
			found = append(found, fmt.Sprintf("at %q for process %s (%q)",
				mounts[0].Mountpoint, filepath.Base(process), strings.TrimSpace(string(name))))
		}
	}
	return found
}

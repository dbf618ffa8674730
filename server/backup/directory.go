package backup

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/store/pool"
)

// checkDirectory refuses a directory in which a new repository would be in the wrong place, and warns of one that
// shares its filesystem with a pool. Once a repository exists, restic itself writes nothing where that is missing.
func (s *Service) checkDirectory(ctx context.Context, wanted settings) (warning string, err error) {
	dir := wanted.Directory()
	if dir == "" {
		return "", nil
	}
	existing, err := filepath.EvalSymlinks(dir)
	if dir = existing; err != nil {
		existing, err = filepath.EvalSymlinks(filepath.Dir(wanted.Directory()))
		dir = filepath.Join(existing, filepath.Base(wanted.Directory()))
	}
	if err != nil {
		return "", report.Invalid("repository",
			"the directory above %q cannot be used (%v); mount its disk, or create it",
			wanted.Directory(), err)
	}
	fstab, _ := os.ReadFile("/etc/fstab") // A container has none.
	if missing := missingMount(string(fstab), dir); missing != "" {
		return "", report.Invalid("repository", "/etc/fstab lists %q, and nothing is mounted there; mount it first",
			missing)
	}
	pools, err := s.config.Volumes.Pools(ctx)
	if err != nil {
		return "", err
	}
	if pool.Within(dir, s.config.DataDir) {
		return "", report.Invalid("repository", "%q is in the data directory, and would be lost with it; choose a "+
			"directory on another disk", dir)
	}
	for _, p := range pools {
		switch {
		case pool.Within(dir, p.Path):
			return "", report.Invalid("repository",
				"%q is in pool %q, and would be lost with it; choose a directory on "+
					"another disk", dir, p.Name)
		case p.State == api.PoolOnline && onSameFilesystem(existing, p.Path):
			warning = fmt.Sprintf("the repository is on the filesystem of pool %q, so one failed disk would "+
				"lose both; if its own disk is not mounted, remove the target", p.Name)
		}
	}
	return warning, nil
}

// missingMount returns a mount point that fstab lists, that dir is in, and that has nothing mounted on it, or "".
func missingMount(fstab, dir string) string {
	for line := range strings.Lines(fstab) {
		fields := strings.Fields(line)
		if len(fields) < 2 || strings.HasPrefix(fields[0], "#") || !filepath.IsAbs(fields[1]) {
			continue
		}
		point := filepath.Clean(strings.ReplaceAll(fields[1], `\040`, " "))
		if pool.Within(dir, point) {
			if mounted, err := mountinfo.Mounted(point); err != nil || !mounted {
				return point
			}
		}
	}
	return ""
}

func onSameFilesystem(a, b string) bool {
	var first, second unix.Stat_t
	return unix.Stat(a, &first) == nil && unix.Stat(b, &second) == nil && first.Dev == second.Dev
}

package filesystem

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/server/csi/class"
	"stowage.dev/stowage/server/csi/host"
)

// xfsFeatures lists what some version of mkfs.xfs enables by default, and a supported kernel may be unable to mount.
var xfsFeatures = []struct {
	flag, name  string
	firstKernel []int // The major and minor version.
}{
	{"-m", "bigtime", []int{5, 10}},
	{"-m", "inobtcount", []int{5, 10}},
	{"-i", "nrext64", []int{5, 19}},
	{"-i", "exchange", []int{6, 10}},
	{"-n", "parent", []int{6, 10}},
}

// format creates a filesystem. It skips the discard, because a new volume has no blocks allocated.
func format(path, fsType string) error {
	if fsType == class.Ext4 {
		// Below 512 MiB, mkfs.ext4 would choose 1 KiB blocks, which the filesystem keeps however much it grows.
		return run(e2fsprogs, "mkfs.ext4", path, "-q", "-F", "-b", "4096", "-m", "0", "-E", "nodiscard")
	}
	var kernel unix.Utsname
	if err := unix.Uname(&kernel); err != nil {
		return err
	}
	return formatXFS(path, unix.ByteSliceToString(kernel.Release[:]))
}

// formatXFS creates an XFS that the given kernel can mount. mkfs.xfs refuses an option that it does not know, so a
// feature is disabled only if a dry run shows that this mkfs.xfs would enable it.
func formatXFS(path, kernelRelease string) error {
	kernel := make([]int, 2)
	if _, err := fmt.Sscanf(kernelRelease, "%d.%d", &kernel[0], &kernel[1]); err != nil {
		return fmt.Errorf("reading the kernel's version from %q: %w", kernelRelease, err)
	}
	defaults, err := host.Own.Output(host.Command{
		Program: host.Program{Name: "mkfs.xfs", Packages: xfsprogs},
		Args:    []string{"-N", "-f", path}, Subject: path + " (dry run)", Timeout: readTimeout,
	})
	if err != nil {
		return err
	}
	args := []string{"-q", "-f", "-K"}
	for _, feature := range xfsFeatures {
		if slices.Compare(kernel, feature.firstKernel) < 0 && strings.Contains(defaults, feature.name+"=1") {
			args = append(args, feature.flag, feature.name+"=0")
		}
	}
	return run(xfsprogs, "mkfs.xfs", path, args...)
}

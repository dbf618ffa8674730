package node

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path"
	"slices"
	"strings"
	"sync"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/csi/class"
	"stowage.dev/stowage/server/csi/host"
)

var mountLustre = host.Program{Name: "mount.lustre", Packages: host.Packages{
	Debian: "lustre-client-utils and lustre-client-modules", RHEL: "lustre-client and kmod-lustre-client",
}}

// lustreClient mounts Lustre with the host's client, which must match the host's kernel.
//
// Each mount of a Lustre filesystem uses up some of the client's limited device slots. So a node mounts each
// filesystem once and leaves it mounted, and every volume is a bind mount of a directory in it.
type lustreClient struct {
	namespace host.Namespace
	mountType string // As mountinfo shows it.
	mountRoot string // The parent directory of the mounts, for classes without a mountPath.
	// limitingOptions are those with which a mount lacks extended attributes, or locks that reach other nodes.
	limitingOptions []string
	log             *slog.Logger

	mu sync.Mutex // Held while mounting, so that two volumes do not both mount the filesystem.
}

func newLustreClient(namespace host.Namespace, log *slog.Logger) *lustreClient {
	return &lustreClient{
		namespace: namespace, mountType: "lustre", mountRoot: "/run/stowage-csi/lustre", log: log,
		limitingOptions: []string{"nouser_xattr", "noflock", "localflock"},
	}
}

func (c *lustreClient) installed() bool {
	_, err := c.namespace.Find(mountLustre)
	return err == nil || host.HasFilesystem("lustre")
}

func (c *lustreClient) stage(st staging) error {
	lustre := st.volume.Lustre
	table, err := host.Own.Mounts()
	if err != nil {
		return err
	}
	if mount, ok := stagedAt(table, st.path); ok {
		if shown, ok := c.directoryOf(mount, lustre.FSName); !ok || shown != path.Join("/", lustre.Path) {
			return st.conflictError(mount)
		}
		return nil
	}
	source, err := c.sourcePath(st)
	if err != nil {
		return err
	}
	if err := host.MakeMountPoint(st.path, false); err != nil {
		return err
	}
	// The kubelet's directory has the same path on the host, and the bind mount propagates from there to the plugin.
	return c.namespace.BindPath(source, st.path)
}

// sourcePath returns the host's path of the volume's directory. It mounts the filesystem, unless the node has a
// mount with extended attributes and cluster-wide locks. A mount that lacks them is the last resort.
func (c *lustreClient) sourcePath(st staging) (string, error) {
	// A class that asks for one of these options has chosen to do without the feature.
	unwanted := slices.DeleteFunc(slices.Clone(c.limitingOptions), func(option string) bool {
		return slices.Contains(st.access.Options, option)
	})
	if source, err := c.search(st, unwanted); source != "" || err != nil {
		return source, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if source, err := c.search(st, unwanted); source != "" || err != nil {
		return source, err
	}

	mountErr := c.mount(st)
	if source, err := c.search(st, unwanted); source != "" || err != nil {
		return source, err
	}
	source, err := c.search(st, nil)
	if source == "" {
		return "", cmp.Or[error](mountErr, err, api.Errorf(api.CodePrecondition,
			"the Lustre filesystem %s has no directory %s for volume %q; check the class's mgs",
			st.volume.Lustre.FSName, st.volume.Lustre.Path, st.volume.Name))
	}
	c.log.Warn("the node's Lustre mount lacks user_xattr or flock, and so will the pod; mount it again with both",
		"volume", st.volume.Name, "path", source, "error", mountErr)
	return source, err
}

// mount mounts the volume's filesystem on the host.
func (c *lustreClient) mount(st staging) error {
	lustre := st.volume.Lustre
	mgs := cmp.Or(st.attributes.MGS, st.volume.Labels[class.LabelMGS], lustre.MGS)
	if err := class.CheckMGS(mgs); err != nil {
		return api.Errorf(api.CodePrecondition, "the MGS of volume %q is %q; %v, in its label %s",
			st.volume.Name, mgs, err, class.LabelMGS)
	}
	sum := sha256.Sum256([]byte(mgs))
	point := cmp.Or(st.attributes.MountPath, path.Join(c.mountRoot, fmt.Sprintf("%s-%x", lustre.FSName, sum[:4])))
	table, err := c.namespace.Mounts()
	if err != nil {
		return err
	}
	if index := slices.IndexFunc(table, func(mount host.Mount) bool { return mount.Mountpoint == point }); index >= 0 {
		return api.Errorf(api.CodePrecondition,
			"%s (%s) is already mounted at %s on this node, and is not suitable for the directory %s of volume %q; "+
				"check the class's mgs and mountPath",
			table[index].Source, table[index].Options, point, lustre.Path, st.volume.Name)
	}
	if err := c.namespace.Do(func() error { return host.MakeMountPoint(point, false) }); err != nil {
		return err
	}
	var options []string
	if !st.access.HasOption("flock", "localflock", "noflock") {
		options = append(options, "flock") // Locks must reach the other nodes and the appliance.
	}
	if !st.access.HasOption("user_xattr", "nouser_xattr") {
		options = append(options, "user_xattr")
	}
	// Other volumes share this mount, so options such as ro and noexec go on each pod's bind mount instead.
	options = slices.DeleteFunc(append(options, st.access.Options...), host.IsBindOption)
	err = c.namespace.Run(host.Command{
		Program: mountLustre, Subject: point, Timeout: mountTimeout,
		Args: []string{"-o", strings.Join(options, ","), mgs + ":/" + lustre.FSName, point},
	})
	if host.ExitCode(err) > 0 && !host.HasFilesystem(c.mountType) {
		return fmt.Errorf("%w (%s)", mountLustre.Missing("the kernel module lustre"), err.Error())
	}
	return err
}

// search returns the path of the volume's directory in a mount of the host that has none of the unwanted options,
// or "". An MGS has many spellings, and two filesystems can have the same name. So a mount matches if it contains
// the directory, whose path includes the volume's ID.
func (c *lustreClient) search(st staging, unwanted []string) (string, error) {
	table, err := c.namespace.Mounts()
	if err != nil {
		return "", err
	}
	wanted := path.Join("/", st.volume.Lustre.Path)
	for _, mount := range table {
		shown, ok := c.directoryOf(mount, st.volume.Lustre.FSName)
		rest, below := strings.CutPrefix(wanted, strings.TrimSuffix(shown, "/")+"/")
		if !ok || !below || (mount.ReadOnly() && !st.access.ReadOnly) || mount.HasFilesystemOption(unwanted...) {
			continue
		}
		source := path.Join(mount.Mountpoint, rest)
		err := host.RunWithTimeout("looking for "+source, mountTimeout, func() error {
			return c.namespace.Do(func() error {
				_, err := os.Stat(source)
				return err
			})
		})
		if !errors.Is(err, fs.ErrNotExist) {
			return source, err
		}
	}
	return "", nil
}

// directoryOf returns the directory of the filesystem fsName that a mount exposes. A subdirectory mount has that
// directory in its source field, and a bind mount has it in its root field.
func (c *lustreClient) directoryOf(mount host.Mount, fsName string) (string, bool) {
	_, export, _ := strings.Cut(mount.Source, ":/")
	name, subdirectory, _ := strings.Cut(export, "/")
	return path.Join("/", subdirectory, mount.Root), mount.FSType == c.mountType && name == fsName
}

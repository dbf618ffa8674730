package node

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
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
// Each mount of a Lustre filesystem uses up client devices, so a node has one, which it keeps, and
// every volume is a bind of a folder in it.
type lustreClient struct {
	namespace host.Namespace
	mountType string // As mountinfo shows it.
	mountRoot string // Holds the mounts of classes that name no mountPath.

	mu sync.Mutex // Held while the filesystem is mounted, so that two volumes don't both do it.
}

func newLustreClient(namespace host.Namespace) *lustreClient {
	return &lustreClient{namespace: namespace, mountType: "lustre", mountRoot: "/run/stowage-csi/lustre"}
}

func (c *lustreClient) installed() bool {
	_, err := c.namespace.Find(mountLustre)
	return err == nil || host.HasFilesystem("lustre")
}

func (c *lustreClient) stage(st staging) error {
	folder := st.volume.Lustre
	table, err := host.Own.Mounts()
	if err != nil {
		return err
	}
	if mount, ok := stagedAt(table, st.path); ok {
		if shown, ok := c.folderOf(mount, folder.FSName); !ok || shown != path.Join("/", folder.Path) {
			return st.taken(mount)
		}
		return nil
	}
	source, err := c.reach(st)
	if err != nil {
		return err
	}
	if err := host.MakeMountPoint(st.path, false); err != nil {
		return err
	}
	// The kubelet's folder has the same path on the host, and the bind propagates from there.
	return c.namespace.BindPath(source, st.path)
}

// reach returns the host's path of the volume's folder, and mounts the filesystem if it has none.
func (c *lustreClient) reach(st staging) (string, error) {
	if source, _, err := c.search(st); source != "" || err != nil {
		return source, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	source, table, err := c.search(st)
	if source != "" || err != nil {
		return source, err
	}

	folder := st.volume.Lustre
	mgs := cmp.Or(st.attributes.MGS, st.volume.Labels[class.LabelMGS], folder.MGS)
	if err := class.CheckMGS(mgs); err != nil {
		return "", api.Errorf(api.CodePrecondition, "the MGS of volume %q is %q; %v, in its label %s", st.volume.Name, mgs, err, class.LabelMGS)
	}
	sum := sha256.Sum256([]byte(mgs))
	point := cmp.Or(st.attributes.MountPath, path.Join(c.mountRoot, fmt.Sprintf("%s-%x", folder.FSName, sum[:4])))
	if index := slices.IndexFunc(table, func(mount host.Mount) bool { return mount.Mountpoint == point }); index >= 0 {
		return "", api.Errorf(api.CodePrecondition, "%s on this node holds %s (%s), which lacks the folder %s of volume %q or is read-only; check mgs and mountPath",
			point, table[index].Source, table[index].Options, folder.Path, st.volume.Name)
	}
	if err := c.namespace.Do(func() error { return host.MakeMountPoint(point, false) }); err != nil {
		return "", err
	}
	// The mount serves other volumes too, so what a bind can carry is left to each pod's. flock makes
	// locks reach the other nodes, and the gateway.
	options := slices.DeleteFunc(slices.Concat([]string{"flock"}, st.access.Options), host.IsBindOption)
	err = c.namespace.Run(host.Command{
		Program: mountLustre, Subject: point, Limit: mountLimit,
		Args: []string{"-o", strings.Join(options, ","), mgs + ":/" + folder.FSName, point},
	})
	if host.ExitCode(err) > 0 && !host.HasFilesystem(c.mountType) {
		return "", fmt.Errorf("%w (%s)", mountLustre.Missing("the kernel module lustre"), err.Error())
	}
	if err != nil {
		return "", err
	}
	if source, _, err = c.search(st); source == "" && err == nil {
		err = api.Errorf(api.CodePrecondition, "%s:/%s has no folder %s, where volume %q lies; check mgs", mgs, folder.FSName, folder.Path, st.volume.Name)
	}
	return source, err
}

// search looks for the volume's folder in the host's mounts. One MGS has many spellings, and two
// filesystems may have one name, so it is the folder, with the volume's ID in its path, that decides.
func (c *lustreClient) search(st staging) (string, host.Table, error) {
	table, err := c.namespace.Mounts()
	if err != nil {
		return "", nil, err
	}
	wanted := path.Join("/", st.volume.Lustre.Path)
	for _, mount := range table {
		shown, ok := c.folderOf(mount, st.volume.Lustre.FSName)
		rest, below := strings.CutPrefix(wanted, strings.TrimSuffix(shown, "/")+"/")
		if !ok || !below || (mount.ReadOnly() && !st.access.ReadOnly) {
			continue
		}
		source := path.Join(mount.Mountpoint, rest)
		err := host.Within("looking for "+source, mountLimit, func() error {
			return c.namespace.Do(func() error {
				_, err := os.Stat(source)
				return err
			})
		})
		if !errors.Is(err, fs.ErrNotExist) {
			return source, table, err
		}
	}
	return "", table, nil
}

// folderOf returns the folder of the filesystem fsName that a mount shows. A mount of a subdirectory
// has it in its source, and a bind in its root.
func (c *lustreClient) folderOf(mount host.Mount, fsName string) (string, bool) {
	_, export, _ := strings.Cut(mount.Source, ":/")
	name, subdirectory, _ := strings.Cut(export, "/")
	return path.Join("/", subdirectory, mount.Root), mount.FSType == c.mountType && name == fsName
}

package node

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/csi/class"
	"stowage.dev/stowage/server/csi/host"
)

// mountTimeout bounds the mount of a network filesystem.
const mountTimeout = time.Minute

// The types that mountinfo shows.
const (
	nfsMountType = "nfs4"
	smbMountType = "cifs"
)

var (
	mountNFS = host.Program{Name: "mount.nfs4", Packages: host.Packages{Debian: "nfs-common", RHEL: "nfs-utils"}}
	mountSMB = host.Program{Name: "mount.cifs", Packages: host.Packages{Debian: "cifs-utils", RHEL: "cifs-utils"}}
)

func stageShare(st staging) error {
	request, export := shareMount(st)
	table, err := host.Own.Mounts()
	if err != nil {
		return err
	}
	if mount, ok := stagedAt(table, st.path); ok {
		sameVolume := isSource(mount.Source, export, st.volume)
		if mount.FSType != request.Type || !sameVolume || mount.ReadOnly() != st.access.ReadOnly {
			return st.conflictError(mount)
		}
		return nil
	}
	if err := host.MakeMountPoint(st.path, false); err != nil {
		return err
	}
	return host.MountFilesystem(request)
}

// isSource reports whether a mount's source is the volume's export. The secret in an NFS path does not count: the
// kernel shows the path by which the node first mounted the volume, which may be that of an earlier grant, or the
// volume's name if the mount is older than secret paths.
func isSource(source, export string, volume api.Volume) bool {
	return strings.HasSuffix(api.WithoutNFSSecrets(source), api.WithoutNFSSecrets(export)) ||
		strings.HasSuffix(source, ":/"+volume.Name)
}

// shareMount returns the mount request for an NFS or SMB volume, and the suffix of the mount's source that identifies
// the volume.
func shareMount(st staging) (request host.MountRequest, export string) {
	request = host.MountRequest{Target: st.path, Timeout: mountTimeout}
	// addDefault adds a default option, unless the class's mount options set it or one of its aliases.
	addDefault := func(option string, aliases ...string) {
		name, _, _ := strings.Cut(option, "=")
		if !st.access.HasOption(append(aliases, name)...) {
			request.Options = append(request.Options, option)
		}
	}
	switch nfs, smb := st.volume.NFS, st.volume.SMB; st.protocol {
	case class.NFS:
		server := st.server.String()
		if st.server.Is6() {
			server = "[" + server + "]"
		}
		export = ":" + nfs.Path
		request.Type, request.Helper, request.Source = nfsMountType, mountNFS, server+export
		// The kubelet retries a failed mount, so mount.nfs does not need to.
		request.Options = []string{"hard", "retry=0", fmt.Sprintf("port=%d", nfs.Port)}
		addDefault("vers=4.2", "nfsvers", "minorversion")
		if st.appliance.NAT {
			// A reconnection from the same source port could match the old NAT entry, and go to a pod that no longer
			// exists.
			addDefault("noresvport", "resvport")
		}
	case class.SMB:
		export = "/" + smb.Share
		request.Type, request.Helper, request.Source = smbMountType, mountSMB, "//"+st.server.String()+export
		request.Password = smb.Password
		// nosharesock gives each volume its own connection, so that fencing one does not disconnect the others.
		request.Options = []string{"hard", "nosharesock", fmt.Sprintf("port=%d", smb.Port), "username=" + smb.User}
		// All files belong to the share's one user, so any pod may use them.
		addDefault("file_mode=0777")
		addDefault("dir_mode=0777")
		addDefault("noperm", "perm")
		if smb.Encrypt {
			addDefault("seal")
		}
	}
	request.Options = slices.Concat(request.Options, st.access.Options)
	if st.access.ReadOnly {
		request.Options = append(request.Options, "ro")
	}
	return request, export
}

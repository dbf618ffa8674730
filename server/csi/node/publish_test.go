package node

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"stowage.dev/stowage/server/csi/class"
	"stowage.dev/stowage/server/csi/host"
	"stowage.dev/stowage/test/need"
)

func TestKubeletIsToldToLeaveFSGroupToTheDriver(t *testing.T) {
	reply, err := new(Service).NodeGetCapabilities(t.Context(), nil)
	must(t, err)
	if !slices.ContainsFunc(reply.GetCapabilities(), func(capability *csi.NodeServiceCapability) bool {
		return capability.GetRpc().GetType() == csi.NodeServiceCapability_RPC_VOLUME_MOUNT_GROUP
	}) {
		t.Errorf("the capabilities are %v", reply)
	}
}

func TestFSGroupChangesASharedVolumeOnlyOnRequest(t *testing.T) {
	for name, c := range map[string]struct {
		applyFSGroup      string
		readOnly, changed bool
	}{
		"by default":          {},
		"on request":          {applyFSGroup: "true", changed: true},
		"for a read-only pod": {applyFSGroup: "true", readOnly: true},
	} {
		staging, target := t.TempDir(), t.TempDir()
		need.That(t, unix.Mount("share", staging, "tmpfs", 0, "") == nil, "permission to mount")
		t.Cleanup(func() { must(t, errors.Join(unix.Unmount(target, 0), unix.Unmount(staging, 0))) })
		file := filepath.Join(staging, "private")
		must(t, os.WriteFile(file, nil, 0o600))
		_, err := new(Service).NodePublishVolume(t.Context(), &csi.NodePublishVolumeRequest{
			VolumeId: "web", StagingTargetPath: staging, TargetPath: target, Readonly: c.readOnly,
			VolumeContext: map[string]string{"protocol": "nfs", "applyFSGroup": c.applyFSGroup},
			VolumeCapability: &csi.VolumeCapability{
				AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
				AccessType: &csi.VolumeCapability_Mount{
					Mount: &csi.VolumeCapability_MountVolume{VolumeMountGroup: "2000"},
				},
			},
		})
		var stat unix.Stat_t
		must(t, errors.Join(err, unix.Stat(file, &stat)))
		if (stat.Gid == 2000) != c.changed || (stat.Mode&0o060 != 0) != c.changed {
			t.Errorf("%s, the file has the group %d and the mode %o", name, stat.Gid, stat.Mode)
		}
	}
}

func TestFSGroupChangesADiskUnlessItIsAdopted(t *testing.T) {
	need.Root(t)
	for adopted, wantChanged := range map[string]bool{"false": true, "true": false} {
		staged := host.Mount{Info: &mountinfo.Info{Mountpoint: t.TempDir()}}
		request := &csi.NodePublishVolumeRequest{PublishContext: map[string]string{class.ContextAdopted: adopted}}
		var stat unix.Stat_t
		must(t, errors.Join(applyFSGroup(request, staged, true, 2000), unix.Stat(staged.Mountpoint, &stat)))
		if (stat.Gid == 2000) != wantChanged {
			t.Errorf("with adopted = %s, the disk's root has the group %d", adopted, stat.Gid)
		}
	}
}

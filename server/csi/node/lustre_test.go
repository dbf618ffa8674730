package node

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/csi/class"
	"stowage.dev/stowage/server/csi/host"
	"stowage.dev/stowage/test/need"
)

const testMGS = "mgs-0.example.com@tcp"

// lustreFixture has a stand-in for mount.lustre, which mounts a tmpfs with the directories pool/a and pool/b.
type lustreFixture struct {
	*Service
	dir string
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newLustreFixture(t *testing.T) lustreFixture {
	t.Helper()
	dir := t.TempDir()
	need.That(t, unix.Mount("test", dir, "tmpfs", 0, "") == nil, "permission to mount")
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	script := fmt.Sprintf("#!/bin/sh\necho \"$*\" >>%s/calls\n"+
		"mount -t tmpfs \"$3\" \"$4\" && mkdir -p \"$4/pool/a\" \"$4/pool/b\"\n", dir)
	must(t, os.WriteFile(filepath.Join(dir, mountLustre.Name), []byte(script), 0o755))
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	client := &lustreClient{namespace: host.Own, mountType: "tmpfs", mountRoot: dir, log: slog.New(slog.DiscardHandler)}
	return lustreFixture{&Service{name: "node1", log: slog.New(slog.DiscardHandler), lustre: client}, dir}
}

func (b lustreFixture) staging(volume string) staging {
	return staging{
		path:       filepath.Join(b.dir, "staging", volume),
		access:     class.Access{Options: []string{"checksum", "noexec"}},
		attributes: class.Parameters{MountPath: filepath.Join(b.dir, "mnt/lustre")},
		volume: api.Volume{
			Name: volume, Labels: map[string]string{class.LabelMGS: testMGS},
			Lustre: &api.LustreFolder{MGS: "192.0.2.11@tcp", FSName: "lustre", Path: "/pool/" + volume},
		},
	}
}

func (b lustreFixture) calls() string {
	text, _ := os.ReadFile(filepath.Join(b.dir, "calls"))
	return string(text)
}

func (b lustreFixture) publish(
	t *testing.T, volume, pod string, mode csi.VolumeCapability_AccessMode_Mode, readOnly bool,
) (string, error) {
	target := filepath.Join(b.dir, "pods", pod)
	_, err := b.NodePublishVolume(t.Context(), &csi.NodePublishVolumeRequest{
		VolumeId: volume, StagingTargetPath: b.staging(volume).path, TargetPath: target,
		PublishContext: map[string]string{class.ContextReadOnly: fmt.Sprint(readOnly)},
		VolumeCapability: &csi.VolumeCapability{
			AccessMode: &csi.VolumeCapability_AccessMode{Mode: mode},
			AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}},
		},
	})
	return target, err
}

func TestLustreIsMountedOnceForAllVolumesAndPods(t *testing.T) {
	const shared = csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
	b := newLustreFixture(t)
	var errs [2]error
	var group sync.WaitGroup
	for i, volume := range []string{"a", "b"} {
		group.Go(func() { errs[i] = errors.Join(b.lustre.stage(b.staging(volume)), b.lustre.stage(b.staging(volume))) })
	}
	group.Wait()
	must(t, errors.Join(errs[:]...))
	point := b.staging("a").attributes.MountPath
	if want := "-o flock,user_xattr,checksum " + testMGS + ":/lustre " + point + "\n"; b.calls() != want {
		t.Errorf("mount.lustre was called as\n%swant\n%s", b.calls(), want)
	}

	writer, err := b.publish(t, "a", "writer", shared, false)
	must(t, err)
	reader, err := b.publish(t, "a", "reader", shared, true)
	must(t, err)
	must(t, os.WriteFile(filepath.Join(writer, "file"), nil, 0o600))
	if err := os.Remove(filepath.Join(reader, "file")); !errors.Is(err, unix.EROFS) {
		t.Errorf("a change under a read-only grant gave %v", err)
	}
	if _, err := b.publish(t, "a", "reader", shared, false); api.CodeOf(err) != api.CodeAlreadyExists {
		t.Errorf("another kind of publish to the same path gave %v", err)
	}
	// The pods of one volume don't count against another on the same filesystem.
	_, err = b.publish(t, "b", "only", csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER, false)
	must(t, err)

	for _, target := range []string{writer, reader} {
		_, err := b.NodeUnpublishVolume(t.Context(), &csi.NodeUnpublishVolumeRequest{VolumeId: "a", TargetPath: target})
		must(t, err)
	}
	must(t, b.unstage("a", b.staging("a").path))
	must(t, os.Remove(b.staging("a").path))
	if _, err := os.Stat(filepath.Join(point, "pool/a/file")); err != nil {
		t.Errorf("the node's mount or its file is gone: %v", err)
	}
	if _, err := b.publish(t, "a", "late", shared, false); api.CodeOf(err) != api.CodePrecondition {
		t.Errorf("publishing what is not staged gave %v", err)
	}
}

func TestNodesOwnLustreMountIsUsed(t *testing.T) {
	b := newLustreFixture(t)
	// The first is a different filesystem with the same name. The second is a subdirectory, with failover servers.
	for i, source := range []string{"other@tcp:/lustre", "a@tcp,a2@o2ib:b@tcp:/lustre/pool"} {
		point := filepath.Join(b.dir, fmt.Sprint(i))
		must(t, errors.Join(os.Mkdir(point, 0o755), unix.Mount(source, point, "tmpfs", 0, "")))
	}
	must(t, os.MkdirAll(filepath.Join(b.dir, "1/a/mine"), 0o755))
	must(t, b.lustre.stage(b.staging("a")))
	must(t, b.lustre.stage(b.staging("a")))
	if _, err := os.Stat(filepath.Join(b.staging("a").path, "mine")); err != nil || b.calls() != "" {
		t.Errorf("got %v, after the calls %q", err, b.calls())
	}

	covered := b.staging("b")
	covered.attributes.MountPath = filepath.Join(b.dir, "0")
	if err := b.lustre.stage(covered); api.CodeOf(err) != api.CodePrecondition ||
		!strings.Contains(err.Error(), "other@tcp") {
		t.Errorf("a mountPath that is taken gave %v", err)
	}
}

func TestLustreMountWithoutXattrsOrLocksIsTheLastResort(t *testing.T) {
	const limiting = "nr_inodes=99" // Stands in for nouser_xattr, which tmpfs does not have.
	for mountPath, wantExisting := range map[string]bool{"free": false, "existing": true} {
		t.Run(mountPath, func(t *testing.T) {
			b := newLustreFixture(t)
			b.lustre.limitingOptions = []string{limiting}
			existing := filepath.Join(b.dir, "existing")
			must(t, os.Mkdir(existing, 0o755))
			must(t, unix.Mount(testMGS+":/lustre", existing, "tmpfs", 0, limiting))
			must(t, os.MkdirAll(filepath.Join(existing, "pool/a/marker"), 0o755))
			st := b.staging("a")
			st.attributes.MountPath = filepath.Join(b.dir, mountPath)
			must(t, b.lustre.stage(st))
			if _, err := os.Stat(filepath.Join(st.path, "marker")); (err == nil) != wantExisting {
				t.Errorf("the existing mount is used: %v", err == nil)
			}
		})
	}
}

func TestLustreClientIsReportedAndAMissingOneIsExplained(t *testing.T) {
	need.That(t, !host.HasFilesystem("lustre"), "a machine without Lustre")
	b := newLustreFixture(t)
	for _, want := range []string{"true", "false"} {
		info, err := b.NodeGetInfo(t.Context(), nil)
		must(t, err)
		got := info.GetAccessibleTopology().GetSegments()
		if got[class.TopologyLustre] != want || got[class.TopologyNode] != "node1" {
			t.Errorf("the topology is %v; want the client %s", got, want)
		}
		must(t, removeIfExists(filepath.Join(b.dir, mountLustre.Name)))
	}
	if err := b.lustre.stage(b.staging("a")); api.CodeOf(err) != api.CodePrecondition ||
		!strings.Contains(err.Error(), "kmod-lustre-client") {
		t.Errorf("got %v", err)
	}
}

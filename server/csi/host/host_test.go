package host

import (
	"bufio"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/need"
)

const testTimeout = time.Minute

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sharedDir returns a tmpfs with shared mount propagation, like the kubelet's directory.
func sharedDir(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	need.That(t, unix.Mount("test", dir, "tmpfs", 0, "") == nil, "permission to mount")
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	must(t, unix.Mount("", dir, "", unix.MS_SHARED, ""))
	return dir
}

func mountAt(t *testing.T, path string) (Table, Mount) {
	t.Helper()
	table, err := Own.Mounts()
	must(t, err)
	mount, ok := table.At(path)
	if !ok {
		t.Fatalf("nothing is mounted on %s", path)
	}
	return table, mount
}

func TestStuckWorkIsJoinedAndNotRepeated(t *testing.T) {
	release := make(chan struct{})
	defer close(release)
	var started atomic.Int32
	for range 20 {
		err := RunWithTimeout(t.Name(), time.Millisecond, func() error { started.Add(1); <-release; return nil })
		if !errors.Is(err, ErrTimeout) || api.CodeOf(err) != api.CodeUnavailable {
			t.Fatalf("got %v", err)
		}
	}
	if !Await(testTimeout, func() bool { return started.Load() > 0 }) || started.Load() != 1 {
		t.Errorf("%d threads are stuck, not one", started.Load())
	}
}

func TestProgramThatHangsIsKilledWithItsChildren(t *testing.T) {
	file := filepath.Join(t.TempDir(), "pids")
	var pids []string
	for timeout := 100 * time.Millisecond; len(pids) == 0 && timeout < testTimeout; timeout *= 4 {
		err := Own.Run(Command{
			Program: Program{Name: "sh"}, Subject: timeout.String(), Timeout: timeout,
			Args: []string{"-c", `sleep 600 & echo $$ $! >"$0"; wait`, file},
		})
		if !errors.Is(err, ErrTimeout) {
			t.Fatalf("got %v", err)
		}
		text, _ := os.ReadFile(file)
		pids = strings.Fields(string(text))
	}
	// Run reaps the shell. init reaps the shell's child, which may be a zombie until then.
	if !Await(testTimeout, func() bool {
		_, helper := os.Stat("/proc/" + pids[0])
		child, _ := os.ReadFile("/proc/" + pids[1] + "/cmdline")
		return helper != nil && len(child) == 0
	}) {
		t.Errorf("processes %v are still running", pids)
	}
}

func TestErrorContainsTheOutputAndNoSecret(t *testing.T) {
	t.Setenv("STOWAGE_TOKEN", "hunter2")
	err := Own.Run(Command{
		Program: Program{Name: "sh"}, Subject: "a disk", Timeout: testTimeout, Stdin: "piped",
		Args: []string{"-c", `echo "got $(cat)$STOWAGE_TOKEN"; exit 21`, "hunter2"},
	})
	if ExitCode(err) != 21 || !strings.HasSuffix(err.Error(), "got piped") || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
}

func TestMissingProgramOrModuleNamesItsPackages(t *testing.T) {
	err := MountFilesystem(MountRequest{Helper: Program{"mount.absent", Packages{"nfs-common", "nfs-utils"}}})
	if api.CodeOf(err) != api.CodePrecondition ||
		!strings.Contains(err.Error(), "nfs-common (Debian, Ubuntu) or nfs-utils (RHEL") {
		t.Errorf("a missing helper gave %v", err)
	}
	need.Program(t, "mount")
	err = MountFilesystem(MountRequest{
		Type: "absentfs", Source: "none", Target: t.TempDir(), Options: []string{"ro"}, Timeout: testTimeout,
	})
	if api.CodeOf(err) != api.CodePrecondition || !strings.Contains(err.Error(), "kernel-modules (RHEL") {
		t.Errorf("a missing module gave %v", err)
	}
}

// startDaemon runs a process of this name in a mount namespace of its own, where dir holds a program
// called hostonly. wrapper may drop its privileges.
func startDaemon(t *testing.T, name, dir, wrapper string) Namespace {
	t.Helper()
	const script = `mount -t tmpfs daemon "$1" && cp /bin/true "$1/hostonly" && cp /bin/sh "$1/$0" &&
		exec $2 "$1/$0" -c 'echo; read _'`
	daemon := exec.Command("sh", "-c", script, name, dir, wrapper)
	daemon.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	stdin, err := daemon.StdinPipe()
	must(t, err)
	stdout, err := daemon.StdoutPipe()
	must(t, err)
	must(t, daemon.Start())
	t.Cleanup(func() { stdin.Close(); _ = daemon.Wait() })
	_, err = bufio.NewReader(stdout).ReadString('\n')
	must(t, err)
	return Namespace(daemon.Process.Pid)
}

func TestProgramRunsInItsDaemonsNamespace(t *testing.T) {
	need.Program(t, "setpriv")
	dir, name := sharedDir(t), "daemon"+strconv.Itoa(os.Getpid())
	t.Setenv("PATH", os.Getenv("PATH")+":"+dir)
	pod, command := Machine{InPod: true}, Command{Program: Program{Name: "hostonly"}, Timeout: testTimeout}

	startDaemon(t, name, dir, "setpriv --bounding-set=-sys_admin")
	if got := pod.Daemon(name); got != pod.Root() {
		t.Fatalf("process %d was trusted for its name alone", got)
	}
	daemon := startDaemon(t, name, dir, "")
	if got := pod.Daemon(name); got != daemon {
		t.Fatalf("found process %d, not %d", got, daemon)
	}
	for range 20 {
		must(t, daemon.Run(command))
		if err := Own.Run(command); api.CodeOf(err) != api.CodePrecondition {
			t.Fatalf("a thread stayed in the daemon's namespace: %v", err)
		}
	}
}

func TestReadOnlyBindIsReadOnlyForTheHostToo(t *testing.T) {
	kubelet, hostsView := sharedDir(t), t.TempDir()
	must(t, Own.BindPath(kubelet, hostsView))
	t.Cleanup(func() { _ = unix.Unmount(hostsView, unix.MNT_DETACH) })
	staging, target := filepath.Join(kubelet, "staging"), filepath.Join(kubelet, "pod")
	must(t, errors.Join(MakeMountPoint(staging, false), MakeMountPoint(target, false)))
	must(t, unix.Mount("volume", staging, "tmpfs", unix.MS_NOSUID, ""))

	table, staged := mountAt(t, staging)
	if binds := table.BindsOf(staged); len(binds) > 0 {
		t.Errorf("the propagated copy counts as a pod's: %v", binds)
	}
	must(t, Bind(staged, target, []string{"ro", "size=1m"}))
	if err := os.WriteFile(filepath.Join(hostsView, "pod/file"), nil, 0o600); !errors.Is(err, unix.EROFS) {
		t.Errorf("a write through the host's copy gave %v", err)
	}
	must(t, os.WriteFile(filepath.Join(staging, "file"), nil, 0o600))
	table, bound := mountAt(t, target)
	if !strings.Contains(bound.Options, "nosuid") || !slices.Contains(table.BindsOf(staged), target) {
		t.Errorf("the bind has %s, and the binds are %v", bound.Options, table.BindsOf(staged))
	}
}

func TestUnmountRemovesBusyAndStackedMounts(t *testing.T) {
	dir := sharedDir(t)
	must(t, os.MkdirAll(filepath.Join(dir, "real/mount"), 0o750))
	must(t, os.Symlink("real", filepath.Join(dir, "kubelet")))
	path := filepath.Join(dir, "kubelet/mount")
	for range 2 {
		must(t, unix.Mount("volume", path, "tmpfs", 0, ""))
	}
	mountAt(t, path)
	held, err := os.Create(filepath.Join(path, "held"))
	must(t, err)
	defer held.Close()
	must(t, Unmount(path, false))
	must(t, os.Remove(path))
	must(t, Unmount(path, true))
}

package rig

import (
	"bufio"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"stowage.dev/stowage/test/need"
)

// controlPlaneMu is held by the test whose control plane is using the standard ports.
var controlPlaneMu sync.Mutex

// ControlPlane runs a real, empty Kubernetes control plane until the test ends, and returns the path of its
// kubeconfig. The cluster has no node. Only one test at a time can have one, and the others wait.
func ControlPlane(t testing.TB) string {
	t.Helper()
	NeedLab(t)
	need.Program(t, "etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "openssl")
	controlPlaneMu.Lock()
	t.Cleanup(controlPlaneMu.Unlock)

	// The script leaves its servers running. A process group lets the cleanup kill them all.
	command := exec.Command(Path(t, "test/lab/control-plane"), filepath.Join(TempDir(t), "kubernetes"))
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	output, err := command.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	command.Stderr = command.Stdout
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = syscall.Kill(-command.Process.Pid, syscall.SIGKILL)
		Eventually(t, "the control plane's ports are free", func() bool {
			return Run(t, "ss", "-Hltn", "sport = :2379 or sport = :2380 or sport = :6443") == ""
		})
	})
	line, _ := bufio.NewReader(output).ReadString('\n')
	if err := command.Wait(); err != nil {
		t.Fatalf("the control plane did not start: %v: %s", err, line)
	}
	return strings.TrimSpace(line)
}

package e2e

import (
	"strings"
	"testing"

	"stowage.dev/stowage/test/rig"
)

// Container runtimes from before September 2021 answer clone3 with EPERM, which keeps glibc from starting threads.
func TestApplianceRunsUnderAnOldRuntimesSeccompProfile(t *testing.T) {
	t.Parallel()
	a := rig.Start(t, rig.Options{SMB: true, Wrapper: []string{rig.Build(t, "test/oldkernel"), "-eperm"}})
	a.CLI("volume", "create", "office", "--type", "file", "--size", "16MiB", "--protocols", "smb",
		"--allow", rig.HostAddress)
	smb, note := a.Volume("office").SMB, csiWrite(t, rig.TempDir(t)+"/note", "written over SMB")
	got := rig.Run(t, "smbclient", "//"+a.Host+"/office", "-U", smb.User+"%"+smb.Password,
		"-c", "put "+note+" note; get note -")
	if !strings.Contains(got, "written over SMB") {
		t.Errorf("smbclient printed %q", got)
	}
	a.CLI("snapshot", "create", "office@first")
}

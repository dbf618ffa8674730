package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/need"
	"stowage.dev/stowage/test/rig"
)

func startSMB(t *testing.T) *rig.Appliance {
	t.Parallel()
	need.Program(t, "smbd", "smbclient", "mount.cifs")
	return rig.Start(t, rig.Options{SMB: true})
}

func createShare(a *rig.Appliance, request api.CreateVolume) *api.SMB {
	request.Type, request.SizeBytes, request.Protocols = api.TypeFile, 256<<20,
		append(request.Protocols, api.ProtocolSMB)
	return a.Create(request).SMB
}

// smbclient runs commands on a share from the host, as the user of another or the same share.
func smbclient(share, as *api.SMB, commands string) (string, error) {
	return rig.Try("smbclient", "//"+share.Host+"/"+share.Share, "--configfile", os.DevNull, "--timeout", "120",
		"--user", as.User+"%"+as.Password, "--command", commands)
}

// patientCIFS starts a script that mounts a share. A kernel sets its ciphers up in the middle of its first
// negotiation, and an emulated one can take so long that it gives up, so that mount is tried again.
const patientCIFS = `modprobe -a cifs sha512 cmac ccm gcm ctr ghash ecb
mount() { command mount "$@" || command mount "$@" || command mount "$@"; }
`

func cifsCommand(share *api.SMB, options string) (dir, command string) {
	dir = fmt.Sprintf("/mnt/%s-%s-smb", share.Host, share.Share)
	return dir, fmt.Sprintf("PASSWD='%s' mount --mkdir -t cifs -o username=%s,%s //%s/%s %s",
		share.Password, share.User, options, share.Host, share.Share, dir)
}

func mountCIFS(t *testing.T, guest *rig.Guest, share *api.SMB, options string) guestMount {
	t.Helper()
	dir, command := cifsCommand(share, options)
	guest.Run(t, patientCIFS+command)
	t.Cleanup(func() { _, _ = guest.Try(fmt.Sprintf("timeout 30 umount %s || umount -fl %[1]s", dir)) })
	return guestMount{guest, dir, command}
}

// sambaProcesses lists the processes that use the appliance's Samba state, and finds its own child among them.
func sambaProcesses(a *rig.Appliance) (all []int, smbd int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		if command, _ := os.ReadFile(path); !strings.Contains(string(command), a.DataDir+"/smb/") {
			continue
		}
		pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
		all = append(all, pid)
		status, _ := os.ReadFile(filepath.Join(filepath.Dir(path), "status"))
		if strings.HasPrefix(string(status), "Name:\tsmbd\n") &&
			strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", a.PID())) {
			smbd = pid
		}
	}
	return all, smbd
}

func TestSMBBesideNFS(t *testing.T) {
	a := startSMB(t)
	share := createShare(a, api.CreateVolume{
		Name: "both", Protocols: []api.Protocol{api.ProtocolNFS4}, Grants: []api.Grant{wholeLab},
	})
	guest := rig.SharedGuest(t, 2)
	nfs := nfsLatest.mount(t, a, guest, "both")
	smb := mountCIFS(t, guest, share, "hard,actimeo=0")
	smb.run(t, "nfs="+nfs.dir+`
as() { setpriv --reuid 1000 --regid 1000 --clear-groups bash -ec "$1"; }
mkdir dir; echo smb >dir/one; head -c 3000001 /dev/urandom | tee data | cksum >sum
as "echo nfs >>$nfs/dir/one; umask 077; echo nfs >$nfs/dir/two"
echo smb >>dir/two
same "$(cat dir/one $nfs/dir/two | xargs)" 'smb nfs nfs smb'
same "$(cksum <$nfs/data)" "$(cat sum)"
same "$(df --output=size -BM . | tail -n 1 | tr -d ' ')" 256M

/usr/bin/python3 -S - $nfs/data data <<'END'
import fcntl, os, sys, time
def locks(fd, start):
    try:
        fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB, 10, start)
        return True
    except (BlockingIOError, PermissionError):
        return False
nfs, smb = (os.open(path, os.O_RDWR) for path in sys.argv[1:])
for holder, other in (nfs, smb), (smb, nfs):
    assert locks(holder, 0) and not locks(other, 5) and locks(other, 100)
    fcntl.lockf(holder, fcntl.LOCK_UN, 10, 0)
    assert locks(other, 5)
    fcntl.lockf(other, fcntl.LOCK_UN)
END
`)
	// Both mounts carry on, the share once the NFS client has reclaimed.
	a.Crash()
	nfs.run(t, "echo after >crash")
	smb.run(t, `for _ in {1..120}; do cat crash && break; sleep 1; done 2>/dev/null; same "$(cat crash)" after`)
}

func TestSMBGrants(t *testing.T) {
	a := startSMB(t)
	guest := rig.SharedGuest(t, 1)
	kept := createShare(a, api.CreateVolume{Name: "kept", SMBEncrypt: true, Grants: []api.Grant{wholeLab}})
	fenced := createShare(a, api.CreateVolume{Name: "fenced", Grants: []api.Grant{{Who: guest.Address}}})
	if output, err := smbclient(fenced, fenced, "ls"); err == nil {
		t.Errorf("an address without a grant got in:\n%s", output)
	}
	keptMount, fencedMount := mountCIFS(t, guest, kept, "seal"), mountCIFS(t, guest, fenced, "soft")
	if output, err := smbclient(kept, fenced, "ls"); err == nil || !strings.Contains(output, "ACCESS_DENIED") {
		t.Errorf("another volume's password gave %v:\n%s", err, output)
	}
	if _, err := a.TryCLI("volume", "delete", "fenced", "--yes"); err == nil ||
		!strings.Contains(err.Error(), guest.Address) {
		t.Errorf("deleting a mounted volume gave %v", err)
	}

	// Both shares use one connection. A file that is open on the other share outlasts the fence.
	writer := guest.Background(t, fencedMount.inside("exec 3>>log 4>"+keptMount.dir+`/open
put() { dd if=/dev/zero bs=1 count=1 conv=fsync status=none; }
for _ in {1..3000}; do put >&3 || { put >&4; exit; }; sleep 0.1; done; false`))
	fencedMount.run(t, "until [[ -s log ]]; do sleep 0.1; done")
	a.CLI("volume", "deny", "fenced", guest.Address)
	connections, err := a.Client.Connections(t.Context(), api.ConnectionFilter{})
	if err != nil || len(connections.Items) != 1 || connections.Items[0].VolumeID != a.Volume("kept").ID {
		t.Errorf("after the fence the connections are %+v, %v", connections, err)
	}
	writer()
	if strings.Count(a.Log(), `connected" client=`+guest.Address) != 1 {
		t.Error("the fence closed the guest's connection")
	}
	a.CLI("volume", "allow", "fenced", guest.Address, "--read-only")
	guest.Runf(t, "umount %s; %s", fencedMount.dir, fencedMount.command)
	fencedMount.run(t, `test -s log; fails 'Permission denied' touch new`)

	a.CLI("volume", "rotate-password", "kept")
	if output, err := smbclient(kept, kept, "ls"); err == nil || !strings.Contains(output, "LOGON_FAILURE") {
		t.Errorf("the old password gave %v:\n%s", err, output)
	}
	if output, err := smbclient(kept, a.Volume("kept").SMB, "ls open"); err != nil {
		t.Errorf("the new password gave %v:\n%s", err, output)
	}
	if strings.Contains(a.Log(), kept.Password) {
		t.Error("the log holds a password")
	}
}

func TestSMBDaemonIsSupervised(t *testing.T) {
	a := startSMB(t)
	share := createShare(a, api.CreateVolume{Name: "files", Grants: []api.Grant{wholeLab}})
	_, smbd := sambaProcesses(a)
	if smbd == 0 {
		t.Fatal("smbd is not the appliance's child")
	}
	if err := syscall.Kill(smbd, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	rig.Eventually(t, "an event tells of it", func() bool {
		events, err := a.Client.Events(t.Context(), api.EventFilter{})
		return err == nil && slices.ContainsFunc(events.Items, func(e api.Event) bool { return e.Kind == "smb.failed" })
	})
	for _, end := range []func(){a.Kill, a.Stop} {
		if output, err := smbclient(share, share, "ls"); err != nil {
			t.Fatalf("%v:\n%s", err, output)
		}
		end()
		rig.Eventually(t, "Samba has ended", func() bool {
			all, _ := sambaProcesses(a)
			return len(all) == 0
		})
		a.Start()
	}
}

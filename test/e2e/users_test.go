package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/need"
	"stowage.dev/stowage/test/require"
	"stowage.dev/stowage/test/rig"
)

// startWithUsers returns an appliance with the users alice (1001) and bob (1002), who are both in group 2000, and the
// volume "lab" for that group. The function gives a user's way into a share.
func startWithUsers(t *testing.T) (*rig.Appliance, func(user, share string) *api.SMB) {
	a, passwords := startSMB(t), map[string]string{}
	for name, uid := range map[string]string{"alice": "1001", "bob": "1002"} {
		passwords[name] = shown[api.User](t, a, "user", "create", name, "--uid", uid, "--groups", "2000").Password
	}
	createOpen(a, "lab", "--type", "file", "--size", "64MiB", "--protocols", "nfs4,smb", "--smb-users", "@2000")
	t.Cleanup(func() {
		for name, password := range passwords {
			require.True(t, !strings.Contains(a.Log(), password), "the log holds the password of %s", name)
		}
	})
	host := a.Volume("lab").SMB.Host
	return a, func(user, share string) *api.SMB {
		return &api.SMB{Host: host, Share: share, User: user, Password: passwords[user]}
	}
}

// sambaTool runs one of Samba's clients as a user, and returns what it printed, whether or not it succeeded.
func sambaTool(program string, as *api.SMB, args ...string) string {
	common := []string{"--configfile", os.DevNull, "--user", as.User + "%" + as.Password}
	output, err := rig.Try(program, append(common, args...)...)
	return fmt.Sprint(output, err)
}

func TestUsersAreKeptApartOverEveryProtocol(t *testing.T) {
	a, into := startWithUsers(t)
	guest := rig.SharedGuest(t, 2)
	nfs := nfsLatest.mount(t, a, guest, "lab")
	smb := mountCIFS(t, guest, into("bob", "lab"), "actimeo=0,noperm") // With noperm, only the server decides.
	// The scripts run in the CIFS mount, because root is squashed and may not enter the NFS one.
	prelude := "nfs=" + nfs.dir + " smb=" + smb.dir + `
alice() { setpriv --reuid 1001 --regid 1001 --groups 2000 bash -ec "cd $nfs; $1"; }
bob() { setpriv --reuid 1002 --regid 1002 --groups 2000 bash -ec "cd $nfs; $1"; }
`
	smb.run(t, prelude+`
alice 'umask 077; mkdir alice; echo secret >alice/file; echo ours >"at 12:30?"; chgrp 2000 at*; chmod 660 at*'
mkdir $smb/bob; echo secret >$smb/bob/file; echo both >>"$smb/at 12:30?"
same "$(bob 'stat -c "%u:%g %a" . bob bob/file' | xargs)" '0:2000 770 1002:1002 770 1002:1002 760'
same "$(alice 'cat at*' | xargs)" 'ours both'
fails 'Permission denied' touch $nfs/by-root`)
	a.CLI("snapshot", "create", "lab@monday")
	smb.run(t, prelude+`
for top in . .snapshots/monday; do
	same "$(alice "cat $top/alice/file") $(cat $smb/$top/bob/file)" 'secret secret'
	fails 'Permission denied' alice "cat $top/bob/file"
	fails 'Permission denied' bob "cat $top/alice/file"
	fails 'Permission denied' cat $smb/$top/alice/file
done
fails 'Permission denied' rm $smb/alice/file`)
	alice := into("alice", "lab")
	for _, top := range []string{"", ".snapshots/monday/"} {
		output, err := smbclient(alice, alice, "get "+top+"alice/file -; get "+top+"bob/file -")
		output = fmt.Sprint(output, err)
		require.Contains(t, output, "secret", "ACCESS_DENIED")
		require.True(t, !strings.Contains(output, "secret\nsecret"), "alice read both files:\n%s", output)
	}

	a.CLI("user", "set", "bob", "--generate-password")
	smb.run(t, `if touch bob/later; then false; fi`)
}

func TestUsersListSharesAndSetACLsOverSMB(t *testing.T) {
	need.Program(t, "smbcacls", "rpcclient", "getfacl", "setfacl")
	a, into := startWithUsers(t)
	createOpen(a, "home", "--type", "file", "--size", "32MiB", "--smb-users", "alice", "--time-machine")
	alice, bob := into("alice", "lab"), into("bob", "lab")
	share, root := "//"+alice.Host+"/lab", filepath.Join(a.DataDir, "pool/volumes", a.Volume("lab").ID, "data")
	run := func(as *api.SMB, commands string) string {
		return sambaTool("smbclient", as, "//"+as.Host+"/"+as.Share, "--command", commands)
	}
	require.Contains(t, sambaTool("smbclient", alice, "-gL", alice.Host), "Disk|home", "Disk|lab")
	require.Equal(t, 1, strings.Count(sambaTool("smbclient", bob, "-gL", bob.Host), "Disk|"))
	require.Contains(t, run(into("alice", "home"), "ls"), "32768 blocks of size 1024")
	require.Contains(t, sambaTool("rpcclient", bob, bob.Host, "-c", "enumdomusers"), "OBJECT_NAME_NOT_FOUND")

	text := filepath.Join(rig.TempDir(t), "text")
	must(t, os.WriteFile(text, []byte("the text"), 0o600))
	run(alice, "mkdir dir; put "+text+" file")
	bobReads := []string{share, "file", "--add", "ACL:bob:ALLOWED/0/READ"}
	require.Contains(t, sambaTool("smbcacls", bob, bobReads...), "ACCESS_DENIED")
	said := sambaTool("smbcacls", alice, bobReads...)
	require.Contains(t, said+rig.Run(t, "getfacl", "-n", root+"/file"), "user:1002:r-x", "other::---")
	require.Contains(t, run(bob, "get file -; put "+text+" file"), "the text", "ACCESS_DENIED")

	rig.Run(t, "setfacl", "-m", "g:2000:rx,d:g:2000:r", root+"/dir")
	run(alice, "put "+text+" dir/inherits")
	require.Contains(t, sambaTool("smbcacls", bob, share, "dir/inherits"), `\alice`, "2000:ALLOWED/0x0/R")

	a.CLI("user", "delete", "bob")
	require.Contains(t, run(bob, "ls"), "LOGON_FAILURE")
}

func TestUsersInTerraform(t *testing.T) {
	a := startSMB(t)
	f := newTofu(t, a)
	f.env = append(f.env, "STOWAGE_TOKEN="+strings.TrimSpace(a.CLI("token", "create", "users", "--role", "admin")))
	f.write("main.tf", `
variable "groups" {
  type    = list(number)
  default = null
}
variable "private" { default = true }
resource "stowage_user" "alice" {
  name   = "alice"
  uid    = 1001
  groups = var.groups
}
resource "stowage_volume" "home" {
  name      = "home"
  type      = "file"
  size      = "16MiB"
  smb_users = var.private ? [stowage_user.alice.name] : []
  mode      = "0700"
}
resource "stowage_grant" "all" {
  volume_id = stowage_volume.home.id
  who       = "192.0.2.0/24"
}
`)
	f.expect(0, "init")
	f.expect(0, tofuApply)
	require.Equal(t, "1001:1001", a.Volume("home").Owner)
	f.expect(0, tofuPlan)
	f.expect(0, tofuApply+" -var groups=[2000] -var private=false", "0 added, 2 changed")
	require.Equal(t, []uint32{2000}, shown[[]api.User](t, a, "user", "list")[0].Groups)
	require.True(t, a.Volume("home").SMB.Password != "", "the volume is still private")
}

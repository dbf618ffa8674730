package e2e

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/nfsclient"
	"stowage.dev/stowage/test/rig"
)

// nfsVersion is a row of the table that the NFS tests run over.
type nfsVersion struct {
	name     string // As /proc/mounts shows it.
	options  string // For mount.
	protocol api.Protocol
	locks    bool
	posix    int      // How many of posixtest's tests must pass.
	notPOSIX []string // Those that fail on Linux's own server too.
}

// The client, not the server, decides these.
var notPOSIXOnNFS = []string{"DirSeek", "FstatDeleted", "NlinkZero", "FallocateKeepSize", "FcntlFlockLocksFile"}

var nfsVersions = []nfsVersion{
	{
		name: "3", options: "vers=3,nolock,tcp,port=2049,mountport=2049", protocol: api.ProtocolNFS3,
		posix: 22, notPOSIX: append([]string{"Fallocate"}, notPOSIXOnNFS...),
	},
	{name: "4.1", options: "vers=4.1", protocol: api.ProtocolNFS4, locks: true, posix: 22,
		notPOSIX: append([]string{"Fallocate"}, notPOSIXOnNFS...)},
	{name: "4.2", options: "defaults", protocol: api.ProtocolNFS4, locks: true, posix: 25, notPOSIX: notPOSIXOnNFS},
}

var nfsLatest = nfsVersions[slices.IndexFunc(nfsVersions, func(v nfsVersion) bool { return v.name == "4.2" })]

func eachNFSVersion(t *testing.T, needLocks bool, test func(*testing.T, nfsVersion)) {
	t.Parallel()
	for _, version := range nfsVersions {
		if version.locks || !needLocks {
			t.Run(version.name, func(t *testing.T) {
				t.Parallel()
				test(t, version)
			})
		}
	}
}

// startOnXFS starts an appliance whose pool has reflinks, xattrs and times past 2038, whatever the host has.
func startOnXFS(t *testing.T, args ...string) *rig.Appliance {
	return rig.Start(t, rig.Options{DataDir: filepath.Join(rig.MountXFS(t, 2<<30).Dir, "data"), Args: args})
}

func (v nfsVersion) create(a *rig.Appliance, name string, grants ...api.Grant) {
	a.Create(api.CreateVolume{
		Name: name, Type: api.TypeFile, SizeBytes: 512 << 20, Protocols: []api.Protocol{v.protocol}, Grants: grants,
	})
}

func (v nfsVersion) prepareMount(a *rig.Appliance, guest *rig.Guest, volume string) guestMount {
	dir := fmt.Sprintf("/mnt/%s-%s-%s", a.Host, volume, v.name)
	return guestMount{guest, dir, fmt.Sprintf("mount --mkdir -t nfs -o %s %s:/%s %s", v.options, a.Host, volume, dir)}
}

func (v nfsVersion) mount(t *testing.T, a *rig.Appliance, guest *rig.Guest, volume string) guestMount {
	t.Helper()
	m := v.prepareMount(a, guest, volume)
	guest.Runf(t, "%s; grep ' %s ' /proc/mounts | grep vers=%s,", m.command, m.dir, v.name)
	t.Cleanup(func() { _, _ = guest.Try(fmt.Sprintf("timeout 30 umount %s || umount -fl %[1]s", m.dir)) })
	return m
}

const nfsWork = `
git init -q repo
(cd repo; for i in 1 2 3; do echo $i >file$i; done; git add .
 git -c user.name=test -c user.email=test@example.test commit -qm first)
echo temporary >"$(mktemp -p . temp.XXXXXX)"
head -c 6000001 /dev/urandom | tee data | cksum >data.sum
ln data data.link

source=$(mktemp -d /dev/shm/source.XXXXXX)
(cd $source
 mkdir -m 2750 dir; echo x >dir/setuid; chown 1234:5678 dir/setuid; chmod 4751 dir/setuid
 echo read-only >$'caf\xe9'; chmod 400 $'caf\xe9'
 ln -s ../nowhere link; chown -h 7:8 link; mkfifo fifo; ln dir/setuid twin
 truncate -s 64M sparse; echo end >>sparse
 touch -d "$old-01-02 03:04:05.5" twin; touch -d '2100-01-02 03:04:05' sparse)
(cd $source; find . -mindepth 1 -printf '%p %y %m %U:%G %n %T@ %l\n' | sort) >described
cp -a $source copied
mkdir untarred; tar -C $source --format=posix --sparse -c . | tar -C untarred --numeric-owner -xp
rm -r $source

mkdir many; touch many/{0..49}
`

// fillNFSDirectory brings "many" to 3,000 names from the host, since each call costs a guest dearly.
func fillNFSDirectory(a *rig.Appliance, volume string) error {
	c, err := nfsclient.Connect(nfsclient.Options{
		Address: a.Host + ":2049", From: netip.MustParseAddrPort(rig.HostAddress + ":0"),
	})
	if err != nil {
		return err
	}
	defer c.Disconnect()
	path := []nfsclient.Handle{nil}
	for i, name := range []string{volume, "many", "0"} {
		next, err := c.Lookup(path[i], name)
		if err != nil {
			return err
		}
		path = append(path, next)
	}
	for i := 50; i < 3000 && err == nil; i++ {
		err = c.Link(path[3], path[2], strconv.Itoa(i))
	}
	return err
}

const nfsCheck = `
git -C repo fsck --strict
same "$(git -C repo show HEAD:file2)" 2
same "$(cat temp.*)" temporary
same "$(cksum <data.link)" "$(cat data.sum)"
same "$(stat -c %h.%i data)" "2.$(stat -c %i data.link)"
same "$(ls -U many | sort -n | cksum)" "$(seq 0 2999 | cksum)"
for copy in copied untarred; do
  (cd $copy; find . -mindepth 1 -printf '%p %y %m %U:%G %n %T@ %l\n' | sort) | diff described -
  (( $(stat -c %b $copy/sparse) < 2048 ))
  same "$(tail -c 4 $copy/sparse)" end
done
`

func TestNFSFilesOutlastACrash(t *testing.T) {
	eachNFSVersion(t, false, func(t *testing.T, version nfsVersion) {
		a := startOnXFS(t)
		a.Create(api.CreateVolume{
			Name: "files", Type: api.TypeFile, SizeBytes: 512 << 20,
			Protocols: slices.Compact([]api.Protocol{version.protocol, api.ProtocolNFS4}),
			Grants:    []api.Grant{wholeLab, {Who: rig.HostAddress, AnyPort: true}},
		})
		m := version.mount(t, a, rig.SharedGuest(t, 1), "files")
		old := "1960"
		if version.protocol == api.ProtocolNFS3 {
			old = "1971" // Its times have no sign.
		}
		m.run(t, "old="+old+nfsWork)
		if err := fillNFSDirectory(a, "files"); err != nil {
			t.Fatal(err)
		}
		a.Crash()
		// The old mount carries on, and a new one has nothing cached.
		m.run(t, "echo after >crash; cd /; umount "+m.dir+"; "+m.command)
		m.run(t, nfsCheck+`same "$(cat crash)" after`)
	})
}

func TestNFSPermissions(t *testing.T) {
	eachNFSVersion(t, false, func(t *testing.T, version nfsVersion) {
		a := rig.Start(t, rig.Options{})
		version.create(a, "users", wholeLab)
		version.mount(t, a, rig.SharedGuest(t, 1), "users").run(t, `
as() { setpriv --reuid $1 --regid $1 --groups 500 bash -ec "$2"; }
mkdir -m 1777 sticky; mkdir -m 2770 team; chgrp 500 team
as 1000 'echo mine >sticky/file; mkdir team/dir; umask 077; echo secret >sticky/secret'
fails 'not permitted' as 1001 'rm -f sticky/file'
fails 'Permission denied' as 1001 'cat sticky/secret'
same "$(stat -c '%u:%g %A' team/dir | cut -c1-16)" '1000:500 drwxr-s'
as 1000 'exec 3>sticky/open; chmod 0 sticky/open; echo written >&3'
same "$(cat sticky/open)" written
echo x >setuid; chmod 4777 setuid; as 1000 'echo y >>setuid'
same "$(stat --cached=never -c %a setuid)" 777
`)
	})
}

func TestNFSPosixtest(t *testing.T) {
	eachNFSVersion(t, false, func(t *testing.T, version nfsVersion) {
		program := rig.BuildTest(t, "test/posix")
		a := startOnXFS(t)
		version.create(a, "posix", wholeLab)
		m := version.mount(t, a, rig.SharedGuest(t, 2), "posix")
		output := m.guest.Runf(t, "%s -test.v -dir %s -test.skip 'POSIX/^(%s)$'", program, m.dir,
			strings.Join(version.notPOSIX, "|"))
		if passed := len(regexp.MustCompile(`--- PASS: TestPOSIX/`).FindAllString(output, -1)); passed < version.posix {
			t.Errorf("%d passed, want %d:\n%s", passed, version.posix,
				strings.ReplaceAll(output, "--- SKIP", "--- left out"))
		}
	})
}

// Where the server refuses an operation Linux quietly does without, so its own counters must show each one.
func TestNFS42Operations(t *testing.T) {
	t.Parallel()
	a := startOnXFS(t)
	nfsLatest.create(a, "modern", wholeLab)
	nfsLatest.mount(t, a, rig.SharedGuest(t, 1), "modern").run(t, `
head -c 3M /dev/urandom >file
cp --reflink=always file clone; cmp file clone
fallocate -l 2M allocated; (( $(stat --cached=never -c %b allocated) >= 4096 ))
fallocate --punch-hole -o 1M -l 1M clone
/usr/bin/python3 -S -c '
import os
fd, out = os.open("clone", os.O_RDONLY), os.open("part", os.O_WRONLY | os.O_CREAT)
assert (os.lseek(fd, 0, os.SEEK_HOLE), os.lseek(fd, 1 << 20, os.SEEK_DATA)) == (1 << 20, 2 << 20)
assert os.copy_file_range(fd, out, 100001, 7, 0) == 100001
os.setxattr("file", "user.kept", b"\0\xff"); os.setxattr("file", "user.gone", b""); os.removexattr("file", "user.gone")'
cmp -n 100001 -i 7:0 file part
same "$(getfattr -d -e hex file | grep user)" user.kept=0x00ff
same "$(df --output=size -BM . | tail -n 1 | tr -d ' ')" 512M
succeeded=$(sed -n "\|mounted on $PWD |,/^device/p" /proc/self/mountstats | awk '$2 > $10 { print $1 }')
for op in CLONE ALLOCATE DEALLOCATE SEEK COPY SETXATTR LISTXATTRS REMOVEXATTR; do
	grep -qx $op: <<<$succeeded || same "" $op
done
`)
}

func TestNFSGrants(t *testing.T) {
	t.Parallel()
	guest := rig.SharedGuest(t, 1)
	a := rig.Start(t, rig.Options{})
	nfsLatest.create(a, "nobodys")
	nfsLatest.create(a, "kept", api.Grant{Who: guest.Address, RootSquash: true})
	nfsLatest.create(a, "fenced", api.Grant{Who: guest.Address})

	if output, err := guest.Try(nfsLatest.prepareMount(a, guest, "nobodys").command); err == nil ||
		!strings.Contains(output, "Operation not permitted") {
		t.Errorf("a mount without a grant gave %v: %s", err, output)
	}
	rig.Eventually(t, "an event names the address and the reason", func() bool {
		events, err := a.Client.Events(t.Context(), api.EventFilter{Volume: "nobodys"})
		return err == nil && slices.ContainsFunc(events.Items, func(e api.Event) bool {
			return strings.Contains(e.Message, guest.Address) && strings.Contains(e.Message, "no grant")
		})
	})
	nfsLatest.mount(t, a, guest, "").run(t, `same "$(ls | xargs)" 'fenced kept'`)
	kept, fenced := nfsLatest.mount(t, a, guest, "kept"), nfsLatest.mount(t, a, guest, "fenced")

	writer := guest.Background(t, fenced.inside(`
exec 3>>log; flock 3
for _ in {1..3000}; do dd if=/dev/zero bs=1 count=1 conv=fsync status=none >&3 || exit 0; sleep 0.1; done; false`))
	fenced.run(t, "until [[ -s log ]]; do sleep 0.1; done")
	if _, err := a.TryCLI("volume", "delete", "fenced", "--yes"); err == nil ||
		!strings.Contains(err.Error(), guest.Address) {
		t.Errorf("deleting a mounted volume gave %v", err)
	}
	a.CLI("volume", "deny", "fenced", guest.Address)
	writer()
	kept.run(t, `echo x >file; same "$(stat -c %u file)" 65534`)
	a.CLI("volume", "allow", "fenced", guest.Address, "--read-only")
	fenced.run(t, `test -s log; fails 'Read-only' touch new`)
}

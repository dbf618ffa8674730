package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/need"
	"stowage.dev/stowage/test/rig"
)

// aclWork defines a function that sets and reads ACLs through two mounts of one directory, and prints what it sees.
const aclWork = `
as() { setpriv --reuid $1 --regid $1 --clear-groups "${@:2}" 2>&1 || true; }
work() (
	v3=$1 v4=$2
	cd $v3; echo data | tee three >four; mkdir dir3 dir4; chmod 640 three four
	setfacl -m u:1001:rw,u:1002:-,g:2001:rx,o::r three
	setfacl -m u:1001:rwx,d:u:1001:rwx,d:o::- dir3
	(umask 077; : >dir3/by3; : >plain3)
	as 1001 cat three; as 1002 cat three; as 1001 setfacl -m o::rw three

	cd $v4
	nfs4_setfacl -a A::1001:R,D:g:2001:W,A:g:2002:RW four
	nfs4_setfacl -a A:fd:1001:RWX,A:fdi:OWNER@:RWX,A:fdi:GROUP@:RX,A:fdi:EVERYONE@:t dir4
	(umask 077; : >dir4/by4; mkdir dir4/sub; : >plain4)
	nfs4_setfacl -a U:S:1001:R four &>/dev/null || echo refused
	as 1001 cat four; as 1002 cat four
	for file in three four dir3 dir4 dir3/by3; do nfs4_getfacl $file; done

	cd $v3; getfacl -n three four dir3 dir4 dir3/by3 dir4/by4 dir4/sub plain3 plain4
)
`

// linuxServer runs aclWork against the guest's own nfsd. Its network, mounts and processes end with it.
const linuxServer = `
modprobe nfsd
unshare --net --mount --pid --fork --mount-proc bash -ec "$(declare -f as work)"'
ip link set lo up
for dir in /run /mnt /var/lib/nfs; do mount -t tmpfs -o mode=755 tmpfs $dir; done
mount -t nfsd nfsd /proc/fs/nfsd
mkdir -p /run/rpcbind /mnt/export /var/lib/nfs/v4recovery; touch /var/lib/nfs/{etab,rmtab}
rpcbind
exportfs -i -o rw,no_root_squash,fsid=0 127.0.0.1:/mnt/export
rpc.mountd
trap "cd /; umount /mnt/v3 /mnt/v4 || true; rpc.nfsd 0" EXIT
rpc.nfsd --grace-time 10 --lease-time 10 2 # The shortest times. The first open waits for the grace period.
mount --mkdir -t nfs -o vers=3,nolock,noac 127.0.0.1:/mnt/export /mnt/v3
mount --mkdir -t nfs -o vers=4.2,noac 127.0.0.1:/ /mnt/v4
echo BEGIN; work /mnt/v3 /mnt/v4'
`

// hostAccounts returns the environment in which the appliance's host knows user 1001 as a member of 20 groups.
func hostAccounts(t *testing.T) []string {
	var groups strings.Builder
	for gid := 3001; gid <= 3020; gid++ {
		fmt.Fprintf(&groups, "project%d:x:%[1]d:alice\n", gid)
	}
	passwd, group := filepath.Join(t.TempDir(), "passwd"), filepath.Join(t.TempDir(), "group")
	must(t, os.WriteFile(passwd, []byte("alice:x:1001:1001::/:/bin/false\n"), 0o644))
	must(t, os.WriteFile(group, []byte(groups.String()), 0o644))
	return []string{"LD_PRELOAD=libnss_wrapper.so", "NSS_WRAPPER_PASSWD=" + passwd, "NSS_WRAPPER_GROUP=" + group}
}

func TestNFSACLsAndManyGroups(t *testing.T) {
	t.Parallel()
	need.Program(t, "setfacl", "nfs4_setfacl", "rpc.nfsd", "rpcbind")
	a := rig.Start(t, rig.Options{Args: []string{"--nfs-manage-gids"}, Env: hostAccounts(t)})
	a.Create(api.CreateVolume{
		Name: "acls", Type: api.TypeFile, SizeBytes: 64 << 20, Grants: []api.Grant{wholeLab},
		Protocols: []api.Protocol{api.ProtocolNFS3, api.ProtocolNFS4},
	})
	guest := rig.NewGuest(t) // On a shared guest, the control would wait for the hung mounts of other tests.
	version3, version4 := nfsVersions[0], nfsLatest
	version3.options, version4.options = version3.options+",noac", "noac"
	nfs3, nfs4 := version3.mount(t, a, guest, "acls"), version4.mount(t, a, guest, "acls")

	_, ours, _ := strings.Cut(guest.Run(t, aclWork+"echo BEGIN; work "+nfs3.dir+" "+nfs4.dir), "BEGIN")
	_, linux, _ := strings.Cut(guest.Run(t, aclWork+linuxServer), "BEGIN")
	if diff := cmp.Diff(linux, ours); diff != "" || !strings.Contains(ours, "default:user:1001:rwx") {
		t.Errorf("the ACLs differ (-nfsd +Stowage):\n%s\nStowage gave:%s", diff, ours)
	}

	a.CLI("snapshot", "create", "acls@monday")
	nfs4.run(t, aclWork+`
kept=$(nfs4_getfacl four); nfs4_setfacl -s A::OWNER@:RW four
same "$(as 1001 cat four .snapshots/monday/four | xargs)" 'cat: four: Permission denied data'
same "$(cd .snapshots/monday; nfs4_getfacl four)" "$kept"
install -d -m 2770 -g 3020 project`)
	for _, nfs := range []guestMount{nfs3, nfs4} {
		nfs.run(t, `groups=$(seq -s , 3001 3020)
setpriv --reuid 1001 --regid 1001 --groups $groups touch project/file
fails 'Permission denied' setpriv --reuid 1002 --regid 1002 --groups $groups touch project/file`)
	}
}

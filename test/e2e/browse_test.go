package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/rig"
)

func TestUsersCopyAFileOutOfASnapshot(t *testing.T) {
	a := startSMB(t)
	share := createShare(a, api.CreateVolume{
		Name: "home", Protocols: []api.Protocol{api.ProtocolNFS4, api.ProtocolNFS3}, Grants: []api.Grant{wholeLab},
	})
	guest := rig.SharedGuest(t, 2)
	nfs3, nfs4 := nfsVersions[0].mount(t, a, guest, "home"), nfsLatest.mount(t, a, guest, "home")
	smb := mountCIFS(t, guest, share, "hard,actimeo=0")
	nfs4.run(t, `mkdir dir; echo old >dir/file; echo same >same; (umask 077; echo private >private)`)
	a.CLI("snapshot", "create", "home@monday")
	nfs4.run(t, `echo newer >dir/file; chmod 644 private`)
	a.CLI("snapshot", "create", "home@tuesday")

	const everywhere = `
cp .snapshots/monday/dir/file back; same "$(<back) $(<.snapshots/tuesday/dir/file)" 'old newer'; rm back
same "$(ls .snapshots/monday | xargs)" 'dir private same'
same "$(find . -type f | sort | xargs)" './dir/file ./private ./same'
`
	for _, nfs := range []guestMount{nfs3, nfs4} {
		nfs.run(t, everywhere+`
same "$(ls -A | xargs), $(ls .snapshots | xargs)" 'dir private same, monday tuesday'
same "$(stat -c %d same .snapshots/*/same | sort -u | wc -l)" 3
fails 'Permission denied' setpriv --reuid 1000 --regid 1000 --clear-groups cat .snapshots/monday/private
fails '' tee .snapshots/monday/same </dev/null
fails 'Read-only' chmod 0 .snapshots/monday/same
`)
	}
	smb.run(t, everywhere+`fails '' tee .snapshots/monday/same </dev/null`)

	info, _ := smbclient(share, share, "allinfo dir/file")
	versions := regexp.MustCompile(`@GMT-[0-9.-]+`).FindAllString(info, -1)
	if len(versions) != 2 {
		t.Fatalf("want two previous versions:\n%s", info)
	}
	first := min(versions[0], versions[1])
	output, err := smbclient(share, share, "get "+first+"/dir/file -")
	if err != nil || !strings.Contains(output, "old\n") {
		t.Errorf("the previous version %s gave %v: %s", first, err, output)
	}

	// A snapshot is deleted while a client has one of its files open. Its files are also the other snapshot's.
	reader := guest.Background(t, nfs3.inside(fmt.Sprintf(`
exec 3<%s/.snapshots/monday/private; touch opened
until [[ -e deleted ]]; do sleep 0.2; touch .; done
fails 'Stale' dd iflag=direct bs=4096 <&3
same "$(<.snapshots/tuesday/same)" same`, nfs4.dir)))
	smb.run(t, "until [[ -e opened ]]; do sleep 0.2; done")
	a.CLI("snapshot", "delete", "home@monday", "--yes")
	nfs3.run(t, "touch deleted")
	reader()
	smb.run(t, `fails 'No such' cat .snapshots/monday/dir/file; same "$(<.snapshots/tuesday/same)" same`)
}

package recipe

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"stowage.dev/stowage/api"
)

func TestLinesForOtherSystems(t *testing.T) {
	files := func(protocol api.Protocol, port int) api.Volume {
		return api.Volume{
			Name: "web", Protocols: []api.Protocol{protocol}, NFS: &api.NFS{Host: "nas", Port: port, Path: "/web"},
		}
	}
	const esxiTarget = ` --adapter="${ADAPTER:?}" --address=nas:3260 --name=iqn.t`
	const windowsPortal = " -TargetPortalAddress 'nas' -TargetPortalPortNumber 3260"
	for name, test := range map[string]struct {
		volume api.Volume
		want   []string
	}{
		"disk": {api.Volume{Name: "db", ISCSI: &api.ISCSI{
			Host: "nas", Port: 3260, Target: "iqn.t", CHAP: &api.CHAP{User: "u", Secret: "it's$x"},
		}}, []string{
			"pvesm add iscsi stowage-db --portal nas:3260 --target iqn.t --content images",
			"esxcli iscsi adapter discovery statictarget add" + esxiTarget,
			"esxcli iscsi adapter target portal auth chap set" + esxiTarget +
				` --direction=uni --level=required --authname=u --secret='it'\''s$x'`,
			`esxcli storage core adapter rescan --adapter="${ADAPTER:?}"`,
			"Set-Service MSiSCSI -StartupType Automatic; Start-Service MSiSCSI",
			"New-IscsiTargetPortal" + windowsPortal,
			"Connect-IscsiTarget -NodeAddress 'iqn.t'" + windowsPortal +
				" -IsPersistent $true -AuthenticationType ONEWAYCHAP -ChapUsername 'u' -ChapSecret 'it''s$x'",
		}},
		"version 4": {files(api.ProtocolNFS4, 2050), []string{
			"pvesm add nfs stowage-web --server nas --export /web --content images,iso --options vers=4.2,port=2050",
			"esxcli storage nfs41 add --hosts=nas --share=/web --volume-name=web",
			"mkdir -p ~/web", "sudo mount -t nfs -o vers=4.1,resvport,port=2050,nfc nas:/web ~/web",
		}},
		"version 3": {files(api.ProtocolNFS3, 2049), []string{
			"pvesm add nfs stowage-web --server nas --export /web --content images,iso --options vers=3,nolock",
			"esxcli storage nfs add --host=nas --share=/web --volume-name=web",
			`mount.exe -o anon -o nolock -o mtype=hard \\nas\web *`,
			"mkdir -p ~/web",
			"sudo mount -t nfs -o vers=3,tcp,resvport,nolocks,port=2049,mountport=2049,nfc nas:/web ~/web",
		}},
		"only SMB":     {files(api.ProtocolSMB, 2049), nil},
		"listener off": {files(api.ProtocolNFS4, 0), nil},
	} {
		var got []string
		for _, recipe := range ForOtherSystems(test.volume) {
			got = append(got, recipe.Lines...)
		}
		if diff := cmp.Diff(test.want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}

	for _, users := range [][]string{nil, {"alice"}} {
		volume := files(api.ProtocolNFS4, 2049)
		volume.SMBUsers = users
		for _, hypervisor := range ForOtherSystems(volume)[:2] {
			if strings.Contains(hypervisor.Note, "--no-root-squash") != (users != nil) {
				t.Errorf("with the users %v, the note of %q is %q", users, hypervisor.Title, hypervisor.Note)
			}
		}
	}

	for _, on := range []bool{false, true} {
		volume := files(api.ProtocolNFS3, 2049)
		volume.NFS.Portmapper = on
		if note := ForOtherSystems(volume)[0].Note; strings.Contains(note, "--portmapper") == on {
			t.Errorf("with the portmapper on: %v, the note for Proxmox is %q", on, note)
		}
	}
}

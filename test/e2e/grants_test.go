package e2e

import (
	"net/netip"
	"strings"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/rig"
)

// A pod with an inline NFS volume has the kubelet mount any path from the node's own address.
func TestANodesGrantAdmitsOnlyItsSecretPath(t *testing.T) {
	t.Parallel()
	guest, a := rig.SharedGuest(t, 0), rig.Start(t, rig.Options{})
	_, err := a.Client.RegisterNode(t.Context(), "worker", api.RegisterNode{Addresses: []string{guest.Address}})
	must(t, err)
	volume := a.Create(api.CreateVolume{
		Name: "claim", Type: api.TypeFile, SizeBytes: 8 << 20, Grants: []api.Grant{{Who: "node:worker"}},
		Protocols: []api.Protocol{api.ProtocolNFS4, api.ProtocolNFS3},
	})
	nfsLatest.create(a, "public", api.Grant{Who: guest.Address})
	published, err := a.Client.PublishedVolume(t.Context(), "worker", "claim")
	must(t, err)
	_, secret, _ := strings.Cut(published.NFS.Path, "+")

	staged := nfsLatest.mount(t, a, guest, published.NFS.Path[1:])
	staged.run(t, "umask 077; echo private >file")
	nfsLatest.mount(t, a, guest, "").run(t, `same "$(ls | xargs)" public; if cat claim/file; then false; fi`)
	for path, version := range map[string]nfsVersion{
		"claim": nfsVersions[0], "claim/": nfsVersions[1], volume.ID: nfsVersions[1],
	} {
		attempt := version.prepareMount(a, guest, path)
		output, err := guest.Try(attempt.command + " && umount " + attempt.dir)
		if err == nil || !strings.Contains(output, "not permitted") && !strings.Contains(output, "denied") {
			t.Errorf("mounting /%s with version %s gave %v: %s", path, version.name, err, output)
		}
	}
	staged.run(t, `same "$(cat file)" private`)
	shown := a.CLI("volume", "show", "claim", "--show-secrets") + a.CLI("events") + a.CLI("connections") + a.Log()
	if strings.Contains(shown, secret) {
		t.Errorf("the secret is in:\n%s", shown)
	}
}

func TestRemovingAMemberFencesItOnEveryVolume(t *testing.T) {
	t.Parallel()
	guest, a := rig.SharedGuest(t, 0), rig.Start(t, rig.Options{})
	address := netip.MustParseAddr(guest.Address)
	hosts := address.Prev().String() + "-" + address.Next().String()
	a.CLI("group", "create", "render", hosts)
	var mounts []guestMount
	for _, name := range []string{"scenes", "frames"} {
		nfsLatest.create(a, name, api.Grant{Who: "group:render"})
		mounts = append(mounts, nfsLatest.mount(t, a, guest, name))
	}
	const write = "dd if=/dev/zero of=file bs=4k count=1 conv=fsync status=none"
	each := func(script string) {
		t.Helper()
		for _, mount := range mounts {
			guest.Run(t, strings.ReplaceAll(script, "of=file", "of="+mount.dir+"/file"))
		}
	}
	each(write)
	if reached := shown[[]api.Access](t, a, "access", guest.Address); len(reached) != 2 {
		t.Errorf("the guest reaches %v", reached)
	}
	a.CLI("group", "remove", "render", hosts)
	each("if " + write + "; then false; fi")
	a.CLI("group", "add", "render", guest.Address)
	each(write)
}

func TestTerraformManagesAGroup(t *testing.T) {
	t.Parallel()
	a := rig.Start(t, rig.Options{})
	f := newTofu(t, a)
	f.write("main.tf", `
variable "member" { default = "198.51.100.7/32" }
resource "stowage_group" "render" {
  name    = "render"
  members = ["192.0.2.10-39", var.member]
}
resource "stowage_volume" "scenes" {
  name = "scenes"
  type = "file"
  size = "8MiB"
}
resource "stowage_grant" "render" {
  volume_id = stowage_volume.scenes.id
  who       = stowage_group.render.id
}
`)
	f.expect(0, "init")
	f.expect(0, tofuApply, "3 added")
	f.expect(0, tofuPlan)
	a.CLI("group", "add", "render", "198.51.100.9")
	f.expect(0, tofuApply+" -var member=198.51.100.8", "0 added, 1 changed, 0 destroyed")
	listed := strings.TrimSpace(a.CLI("group", "list"))
	if !strings.HasSuffix(listed, " 192.0.2.10-192.0.2.39, 198.51.100.8") {
		t.Errorf("the groups are:\n%s", listed)
	}
	f.expect(0, tofuDestroy, "3 destroyed")
}

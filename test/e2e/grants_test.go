package e2e

import (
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
	for _, path := range []string{"claim", volume.ID, volume.ID + "+" + strings.Repeat("0", len(secret))} {
		for _, version := range []nfsVersion{nfsLatest, nfsVersions[0]} {
			attempt := version.prepareMount(a, guest, path)
			output, err := guest.Try(attempt.command + " && umount " + attempt.dir)
			if err == nil || !strings.Contains(output, "not permitted") && !strings.Contains(output, "denied") {
				t.Errorf("mounting /%s with version %s gave %v: %s", path, version.name, err, output)
			}
		}
	}
	staged.run(t, `same "$(cat file)" private`)
	shown := a.CLI("volume", "show", "claim", "--show-secrets") + a.CLI("events") + a.CLI("connections") + a.Log()
	if strings.Contains(shown, secret) {
		t.Errorf("the secret is in:\n%s", shown)
	}
}

package volumes_test

import (
	"fmt"
	"sync"
	"testing"

	"stowage.dev/stowage/api"
	. "stowage.dev/stowage/server/storage/storagetest"
)

func chapOf(a *Appliance, name string) api.CHAP {
	a.T.Helper()
	chap := Got(a.Volumes.GetWithSecrets(a.Ctx, name))(a.T).ISCSI.CHAP
	if published := a.Table.ByName(name).Export().CHAP; chap == nil || published.Secret != chap.Secret {
		a.T.Fatalf("volume %s shows the CHAP %v, and is served with %v", name, chap, published)
	}
	return *chap
}

func TestACloneKeepsItsSourcesProtections(t *testing.T) {
	t.Parallel()
	a := New(t)
	smb := []api.Protocol{api.ProtocolSMB}
	a.Create(api.CreateVolume{Name: "db", Type: api.TypeBlock, SizeBytes: MiB})
	a.Create(api.CreateVolume{Name: "web", Type: api.TypeFile, SizeBytes: MiB, Protocols: smb, SMBEncrypt: true})
	a.Snapshot("db", "before")
	Got(a.Volumes.Update(a.Ctx, "db", api.UpdateVolume{CHAP: new(true)}))(t)
	a.Snapshot("db", "after")
	secrets := map[string]bool{chapOf(a, "db").Secret: true}
	clone := func(name, from string) {
		for range 2 { // The request can be repeated, though it does not ask for CHAP.
			a.Create(api.CreateVolume{Name: name, From: from})
		}
		secrets[chapOf(a, name).Secret] = true
	}
	clone("one", "db")
	clone("two", "db@before")
	Must(t, a.Volumes.Delete(a.Ctx, "db"))
	Must(t, a.Volumes.Purge(a.Ctx, "db"))
	clone("three", "db@after")
	Equal(t, len(secrets), 4)

	Equal(t, a.Create(api.CreateVolume{Name: "shared", From: "web", Protocols: smb}).SMB.Encrypt, true)
	a.Create(api.CreateVolume{Name: "later", From: "web"})
	Equal(t, Got(a.Volumes.Update(a.Ctx, "later", api.UpdateVolume{Protocols: smb}))(t).SMB.Encrypt, true)
}

func TestCHAPCanBeChosenChangedAndRemoved(t *testing.T) {
	t.Parallel()
	a := New(t)
	chosen := api.ChosenCHAP{User: "pve", Secret: "initiator-secret", TargetSecret: "target-secret"}
	request := api.CreateVolume{Name: "db", Type: api.TypeBlock, SizeBytes: MiB, ChosenCHAP: &chosen}
	want := api.CHAP{
		User: "pve", Secret: chosen.Secret, TargetUser: "stowage-" + a.Create(request).ID,
		TargetSecret: chosen.TargetSecret,
	}
	a.Create(request)
	update := func(change api.UpdateVolume) error { return ErrOf(a.Volumes.Update(a.Ctx, "db", change)) }
	Must(t, update(api.UpdateVolume{CHAP: new(true)}))
	Refused(t, update(api.UpdateVolume{ChosenCHAP: &api.ChosenCHAP{Secret: "target-secret"}}), api.CodeInvalid, "same")
	Equal(t, chapOf(a, "db"), want)

	want.Secret = "another-secret"
	Must(t, update(api.UpdateVolume{ChosenCHAP: &api.ChosenCHAP{Secret: want.Secret}}))
	Refused(t, ErrOf(a.Volumes.Create(a.Ctx, request)), api.CodeAlreadyExists)
	a.LoseInventory()
	Got(a.Recovery.Recover(a.Ctx))(t)
	Equal(t, chapOf(a, "db"), want)
	rotated := Got(a.Volumes.RotatePassword(a.Ctx, "db"))(t).ISCSI.CHAP
	Equal(t, []any{rotated.User, rotated.Secret == want.Secret}, []any{"pve", false})

	Must(t, update(api.UpdateVolume{CHAP: new(false)}))
	Equal(t, a.Table.ByName("db").Export().CHAP, nil)
	a.Create(Request("web", api.TypeFile))
	Refused(t, ErrOf(a.Volumes.Update(a.Ctx, "web", api.UpdateVolume{CHAP: new(true)})), api.CodeInvalid, "block")
}

func TestSimultaneousChangesOfLabelsLoseNothing(t *testing.T) {
	t.Parallel()
	a := New(t)
	request := Request("db", api.TypeBlock)
	request.Labels = map[string]string{"old": "x", "kept": "x"}
	a.Create(request)
	want := map[string]string{"kept": "x"}
	var calls sync.WaitGroup
	for n := range 8 {
		key := fmt.Sprint("key", n)
		want[key] = "x"
		calls.Go(func() {
			change := api.UpdateVolume{SetLabels: map[string]string{key: "x"}, RemoveLabels: []string{"old"}}
			if _, err := a.Volumes.Update(a.Ctx, "db", change); err != nil {
				t.Error(err)
			}
		})
	}
	calls.Wait()
	Equal(t, a.Await("db").Labels, want)
}

package volumes_test

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/storage/storagetest"
	"stowage.dev/stowage/store/tree"
	"stowage.dev/stowage/test/need"
	"stowage.dev/stowage/test/require"
)

func withUsers(t *testing.T) *storagetest.Appliance {
	need.Root(t)
	a := storagetest.New(t)
	for name, uid := range map[string]uint32{"alice": 1001, "bob": 1002} {
		_, err := a.Users.Create(t.Context(), api.CreateUser{Name: name, UID: uid, Groups: []uint32{2000}})
		require.NoError(t, err)
	}
	return a
}

// privacyOf describes what the gateways enforce for a volume, and its top directory.
func privacyOf(t *testing.T, a *storagetest.Appliance, name string) string {
	t.Helper()
	export := a.Table.ByName(name).Export()
	var root syscall.Stat_t
	require.NoError(t, syscall.Stat(export.Path, &root))
	return fmt.Sprintf("%v %d:%d %o password=%t squash=%t", export.Share.Users, root.Uid, root.Gid, root.Mode&0o7777,
		export.Share.Password != "", export.Grants[0].RootSquash)
}

func shareRequest(name string, users ...string) api.CreateVolume {
	request := storagetest.Request(name, api.TypeFile)
	request.Grants, request.SMBUsers = []api.Grant{{Who: "192.0.2.0/24"}}, users
	return request
}

func TestAVolumeThatNamesUsersIsPrivate(t *testing.T) {
	a, ctx := withUsers(t), t.Context()
	lab := a.Create(shareRequest("lab", "Alice", "bob"))
	require.Equal(t, []api.Protocol{api.ProtocolSMB}, lab.Protocols)
	require.Equal(t, "[alice bob] 1001:2000 770 password=false squash=true", privacyOf(t, a, "lab"))
	require.Equal(t, lab.ID, a.Create(shareRequest("lab", "bob", "alice")).ID)
	_, err := a.Volumes.Create(ctx, shareRequest("lab", "alice"))
	require.Error(t, err, "other users")
	_, err = a.Volumes.Create(ctx, shareRequest("typo", "alcie"))
	require.Error(t, err, "no such user")
	_, err = a.Volumes.RotatePassword(ctx, "lab")
	require.Error(t, err, "stowage user set")

	lab, err = a.Volumes.Update(ctx, "lab", api.UpdateVolume{Owner: "1002:1002", Mode: "2750"})
	require.NoError(t, err)
	require.Equal(t, []string{"alice"}, lab.LockedOut)
	_, err = a.Volumes.Allow(ctx, "lab", api.Grant{Who: "192.0.2.0/24", NoRootSquash: true})
	require.NoError(t, err)
	require.Equal(t, "[alice bob] 1002:1002 2750 password=false squash=false", privacyOf(t, a, "lab"))

	_, err = a.Volumes.Update(ctx, "lab", api.UpdateVolume{SMBUsers: &[]string{}})
	require.NoError(t, err)
	require.Equal(t, "[] 1002:1002 2750 password=true squash=false", privacyOf(t, a, "lab"))
	a.AwaitEvent("volume.shared", "no longer private")
}

func TestNoCopyOfAPrivateVolumeIsShared(t *testing.T) {
	a, ctx := withUsers(t), t.Context()
	const private = "[alice] 1001:1001 770 password=false squash=true"
	request := shareRequest("home")
	request.Protocols = []api.Protocol{api.ProtocolSMB}
	a.Create(request)
	require.Equal(t, "[] 0:0 777 password=true squash=false", privacyOf(t, a, "home"))
	a.Snapshot("home", "shared")
	_, err := a.Volumes.Update(ctx, "home", api.UpdateVolume{SMBUsers: &[]string{"alice"}})
	require.NoError(t, err)
	require.Equal(t, private, privacyOf(t, a, "home"))
	late := a.Snapshot("home", "private")

	clone := func(name, from string) string {
		request := shareRequest(name)
		request.From = from
		id := a.Create(request).ID
		require.Equal(t, id, a.Create(request).ID)
		return privacyOf(t, a, name)
	}
	require.Equal(t, private, clone("of-shared", "home@shared"))
	_, err = a.Snapshots.Restore(ctx, "home@shared")
	require.NoError(t, err)
	a.Await("home")
	require.Equal(t, private, privacyOf(t, a, "home"))

	// What the owner has closed stays closed.
	require.NoError(t, os.Chmod(a.Table.ByName("home").Export().Path, 0o700))
	require.Equal(t, "[alice] 1001:1001 700 password=false squash=true", clone("of-volume", "home"))

	require.NoError(t, a.Volumes.Delete(ctx, "home"))
	require.NoError(t, a.Volumes.Purge(ctx, late.VolumeID))
	a.LoseInventory()
	_, err = a.Recovery.Recover(ctx)
	require.NoError(t, err)
	require.Equal(t, 0, len(a.Users.All()))
	require.Equal(t, private, privacyOf(t, a, "of-shared"))
	require.Equal(t, private, clone("of-orphan", late.ID))
}

func TestOnlyAFileVolumeOfAPrivilegedApplianceHasAnOwner(t *testing.T) {
	a := storagetest.New(t)
	disk := storagetest.Request("disk", api.TypeBlock)
	disk.Mode = "0770"
	_, err := a.Volumes.Create(t.Context(), disk)
	require.Error(t, err, "only a file volume")
	if _, err = a.Volumes.Create(t.Context(), shareRequest("lab", "@2000")); tree.Privileged() {
		require.NoError(t, err)
	} else {
		require.Error(t, err, "without root")
	}
}

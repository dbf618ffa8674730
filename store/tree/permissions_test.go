package tree

import (
	"encoding/binary"
	"math"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/test/need"
)

func needPrivileges(t *testing.T) { need.That(t, Privileged(), "the right to act as other users") }

func (f *fixture) permissions(c Caller, h Handle) Permission {
	f.t.Helper()
	granted, _, err := f.Access(c, h)
	ok(f.t, err)
	return granted
}

func TestTheCallersPermissionsDecide(t *testing.T) {
	needPrivileges(t)
	withEachHandleKind(t, func(t *testing.T, f *fixture) {
		dir := f.mkdir(alice, "private", 0o700)
		file := f.create(alice, "private/file", 0o640)
		defer file.Close()
		h := file.Handle()
		want(t, "owner", [2]uint32{f.attr(h).UID, f.attr(h).GID}, [2]uint32{alice.UID, alice.GID})
		for _, c := range []Caller{bob, root.Squashed(), {UID: math.MaxUint32}, {UID: bob.UID, GID: math.MaxUint32}} {
			for _, err := range []error{
				third(f.Lookup(c, dir, "file")), third(f.Lookup(c, dir, "missing")), third(f.Parent(c, dir)),
				second(f.ReadDir(c, dir, 0, false, nil)),
				third(f.Create(c, dir, "new", Creation{})), third(f.Create(c, dir, "file", Creation{Mode: Guarded})),
				second(f.Mkdir(c, dir, "new", Changes{})),
				second(f.Remove(c, dir, "file", RemoveAny)), second(f.Remove(c, dir, "missing", RemoveAny)),
				third(f.Rename(c, dir, "file", f.Root(), "mine")),
				second(f.Open(c, h, Read)), second(f.Open(c, h, Write|OwnerOverride)),
				second(f.SetAttr(c, h, Changes{Fields: SetSize})),
				second(f.SetAttr(c, h, Changes{Fields: SetAtimeNow | SetMtimeNow})),
				second(f.GetXattr(c, h, "x")), second(f.ListXattrs(c, h)),
				second(f.SetXattr(c, h, "x", nil, XattrEither)),
			} {
				wantErr(t, err, unix.EACCES)
			}
			want(t, "permissions", f.permissions(c, h), 0)
		}
		wantErr(t, second(f.SetAttr(bob, h, withMode(0o666))), unix.EPERM)
		wantErr(t, second(f.SetAttr(alice, h, Changes{Fields: SetUID, UID: bob.UID})), unix.EPERM)

		colleague := Caller{UID: bob.UID, GID: bob.GID, Groups: []uint32{7, alice.GID}}
		want(t, "a colleague's permissions", f.permissions(colleague, h), MayRead)
		opened, err := f.Open(colleague, h, Read)
		ok(t, err)
		defer opened.Close()
		wantErr(t, third(opened.Write(colleague, []byte("x"), 0, Unstable)), unix.EBADF)
		wantErr(t, second(opened.SetAttr(colleague, Changes{Fields: SetSize})), unix.EBADF)
	})
}

func TestTheModeAloneGivesWhatTheKernelDoes(t *testing.T) {
	f := newFixture(t)
	file := f.create(alice, "file", 0)
	defer file.Close()
	for _, h := range []Handle{file.Handle(), f.mkdir(alice, "dir", 0)} {
		n, err := f.resolve(h)
		ok(t, err)
		defer n.release()
		for _, mode := range []uint32{0, 0o421, 0o142, 0o214, 0o640, 0o755} {
			attr, err := f.SetAttr(alice, h, withMode(mode))
			ok(t, err)
			for _, c := range []Caller{
				root, alice, bob, {UID: bob.UID, GID: alice.GID}, {UID: 5, Groups: []uint32{alice.GID}},
			} {
				want(t, "permissions", n.permissionsByACL(c.acting(), &attr), f.permissions(c, h))
			}
		}
	}
}

// readACL returns an ACL that gives the owner all permissions, and lets one other user read.
func readACL(uid uint32) []byte {
	const version, owner, user, group, mask, other = 2, 0x01, 0x02, 0x04, 0x10, 0x20
	acl := binary.LittleEndian.AppendUint32(nil, version)
	for _, entry := range [][2]uint32{{owner, 7}, {user, 4}, {group, 0}, {mask, 4}, {other, 0}} {
		acl = binary.LittleEndian.AppendUint32(acl, entry[0]|entry[1]<<16)
		acl = binary.LittleEndian.AppendUint32(acl, uid)
	}
	return acl
}

func TestACLsCount(t *testing.T) {
	needPrivileges(t)
	f := newFixture(t)
	h := f.put("file", "data")
	ok(t, unix.Setxattr(f.path("file"), "system.posix_acl_access", readACL(bob.UID), 0))
	want(t, "permissions", [2]Permission{f.permissions(alice, h), f.permissions(bob, h)}, [2]Permission{0, MayRead})
}

func TestADefaultACLBoundsANewFilesMode(t *testing.T) {
	f := newFixture(t)
	f.mkdir(root, "dir", 0o755)
	ok(t, unix.Setxattr(f.path("dir"), "system.posix_acl_default", readACL(bob.UID), 0))
	file := f.create(root, "dir/file", 0o666)
	defer file.Close()
	want(t, "the mode", f.attr(file.Handle()).Mode, 0o640)
}

func TestAnOwnerKeepsAccessWhateverTheMode(t *testing.T) {
	withEachHandleKind(t, func(t *testing.T, f *fixture) {
		dir := f.mkdir(alice, "dir", 0o755)
		file := f.create(alice, "dir/file", 0)
		ok(t, third(file.Write(alice, []byte("one"), 0, FileSync)))
		file.Close()
		ok(t, second(f.SetAttr(alice, dir, withMode(0))))
		f.restart()

		h := file.Handle()
		wantErr(t, second(f.Open(alice, h, Write)), unix.EACCES)
		file, err := f.Open(alice, h, Read|Write|OwnerOverride)
		ok(t, err)
		ok(t, third(file.Write(alice, []byte("two"), 3, Unstable)))
		file.Close()
		attr, err := f.SetAttr(alice, h, Changes{Fields: SetSize, SizeBytes: 5})
		ok(t, err)
		want(t, "mode and size", [2]int64{int64(attr.Mode), attr.SizeBytes}, [2]int64{0, 5})
		want(t, "the directory's mode", f.attr(dir).Mode, 0)
		f.snapshot(t, func() {})
	})
}

func TestAProgramCanBeReadToBeRun(t *testing.T) {
	f := newFixture(t)
	f.create(alice, "program", 0o111).Close()
	file, err := f.Open(bob, f.handle("program"), Read)
	ok(t, err)
	file.Close()
	wantErr(t, second(f.Open(bob, f.handle("program"), Read|Write)), unix.EACCES)
}

func TestSetgidAndStickyDirectories(t *testing.T) {
	needPrivileges(t)
	f := newFixture(t)
	const team = 500
	dir := f.mkdir(root, "team", 0o777)
	ok(t, second(f.SetAttr(root, dir, Changes{Fields: SetGID | SetMode, GID: team, Mode: 0o3777})))
	sub := f.attr(f.mkdir(alice, "team/sub", 0o777))
	want(t, "a subdirectory's group and mode", [2]uint32{sub.GID, sub.Mode}, [2]uint32{team, 0o2777})
	f.create(alice, "team/file", 0o666).Close()
	want(t, "a file's group", f.attr(f.handle("team/file")).GID, team)
	wantErr(t, second(f.Remove(bob, dir, "file", RemoveAny)), unix.EPERM)
	wantErr(t, third(f.Rename(bob, dir, "file", dir, "mine")), unix.EPERM)
	ok(t, second(f.Remove(alice, dir, "file", RemoveAny)))
}

func TestAChangeOfDataClearsSetuid(t *testing.T) {
	needPrivileges(t)
	f := newFixture(t)
	file := f.create(alice, "file", 0o777)
	defer file.Close()
	h := file.Handle()
	for name, change := range map[string]func(Caller) error{
		"write":    func(c Caller) error { return third(file.Write(c, []byte("x"), 0, Unstable)) },
		"truncate": func(c Caller) error { return second(file.SetAttr(c, Changes{Fields: SetSize | SetMtimeNow})) },
		"allocate": func(c Caller) error { return file.Allocate(c, 0, 1) },
	} {
		ok(t, second(f.SetAttr(alice, h, withMode(0o6777))))
		ok(t, change(root))
		want(t, "the mode after root's "+name, f.attr(h).Mode, 0o6777)
		ok(t, change(bob))
		want(t, "the mode after a user's "+name, f.attr(h).Mode, 0o777)
	}

	f.SetOutsideWriters(true)
	plain := f.create(alice, "plain", 0o777)
	defer plain.Close()
	ok(t, unix.Chmod(f.path("plain"), 0o4777))
	ok(t, third(plain.Write(bob, []byte("x"), 0, Unstable)))
	want(t, "the mode that another program set", f.attr(plain.Handle()).Mode, 0o777)
}

func TestWritersMayTouchButNotSetTimes(t *testing.T) {
	needPrivileges(t)
	f := newFixture(t)
	f.create(alice, "file", 0o666).Close()
	h := f.handle("file")
	ok(t, second(f.SetAttr(bob, h, Changes{Fields: SetMtimeNow})))
	wantErr(t, second(f.SetAttr(bob, h, Changes{Fields: SetMtime, Mtime: time.Unix(5, 0)})), unix.EPERM)
}

func TestACreateThatCannotBeFinishedLeavesNothing(t *testing.T) {
	needPrivileges(t)
	f := newFixture(t)
	before := f.usage()
	wantErr(t, second(f.Mkdir(alice, f.Root(), "dir", Changes{Fields: SetGID, GID: bob.GID})), unix.EPERM)
	wantErr(t, second(f.find("dir")), unix.ENOENT)
	want(t, "usage", f.usage(), before)
}

func TestIdentitiesStayOnTheirThreads(t *testing.T) {
	needPrivileges(t)
	var callers sync.WaitGroup
	for i := range uint32(8) {
		callers.Go(func() {
			c := Caller{UID: i, GID: 100 + i, Groups: []uint32{200 + i}}
			for range 200 {
				err := c.run(func() error { return checkIdentity(t, c, capBypassQuotas) })
				if err != nil || checkIdentity(t, server().Caller, 0) != nil {
					t.Errorf("as user %d: %v", c.UID, err)
				}
			}
		})
	}
	callers.Wait()
}

// checkIdentity checks the thread's credentials. Root must have all of the server's capabilities except those in
// dropped, and other users must have none.
func checkIdentity(t *testing.T, c Caller, dropped uint32) error {
	uid, _ := unix.SetfsuidRetUid(-1)
	gid, _ := unix.SetfsgidRetGid(-1)
	groups, _ := unix.Getgroups()
	var caps capabilities
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &caps[0])
	var expected uint32
	if c.UID == 0 {
		expected = server().caps[0].Effective &^ dropped
	}
	if uint32(uid) != c.UID || uint32(gid) != c.GID || len(groups) != len(c.Groups) || caps[0].Effective != expected {
		t.Errorf("the thread is %d:%d %v with capabilities %x, want %v with %x",
			uid, gid, groups, caps[0].Effective, c, expected)
	}
	return err
}

func TestSquashing(t *testing.T) {
	groups := []uint32{0, 5}
	want(t, "root", Caller{Groups: groups}.Squashed(), Caller{UID: Nobody, GID: Nobody, Groups: []uint32{Nobody, 5}})
	want(t, "the original's groups", groups, []uint32{0, 5})
	want(t, "a user", alice.Squashed(), alice)
}

func TestATemporaryModeIsNeverSeen(t *testing.T) {
	f := newFixture(t)
	file := f.create(alice, "file", 0o444)
	defer file.Close()
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(func() {
		for range 1000 {
			again, err := f.Open(alice, file.Handle(), Write|OwnerOverride)
			if err != nil {
				t.Error(err)
				return
			}
			again.Close()
		}
	})
	for range 2000 {
		want(t, "the mode", f.attr(file.Handle()).Mode, 0o444)
	}
}

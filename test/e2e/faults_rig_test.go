package e2e

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	nfs "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/initiator"
	"stowage.dev/stowage/test/nfs3client"
	"stowage.dev/stowage/test/nfsclient"
	"stowage.dev/stowage/test/rig"
)

// pageOf returns 4 KiB of one letter.
func pageOf(letter byte) []byte { return bytes.Repeat([]byte{letter}, 4096) }

// poolUser has a disk and a file volume in one pool, and a connection for each protocol.
type poolUser struct {
	t            *testing.T
	a            *rig.Appliance
	disk, files  api.Volume
	iscsi        *initiator.Session
	v4           *nfsclient.Client
	v3           *nfs3client.Client
	root         []byte
	file4, file3 []byte
}

// newPoolUser leaves a page of "a" in the disk and in both files.
func newPoolUser(t *testing.T, a *rig.Appliance, pool string) *poolUser {
	t.Helper()
	u := &poolUser{t: t, a: a}
	u.disk = a.Create(api.CreateVolume{
		Name: pool + "-disk", Pool: pool, Type: api.TypeBlock, SizeBytes: 16 << 20, Grants: labGrants,
	})
	u.files = a.Create(api.CreateVolume{
		Name: pool + "-files", Pool: pool, Type: api.TypeFile, SizeBytes: 16 << 20, Grants: labGrants,
		Protocols: []api.Protocol{api.ProtocolNFS4, api.ProtocolNFS3},
	})
	noError(t, "connecting", u.connect())
	t.Cleanup(u.disconnect)
	var err error
	u.root, err = u.v3.Mount(u.files.Name)
	noError(t, "mounting", err)
	u.file4, err = u.v3.Create(u.root, "four")
	noError(t, "creating a file", err)
	u.file3, err = u.v3.Create(u.root, "three")
	noError(t, "creating a file", err)
	u.requireWorks('a')
	return u
}

func (u *poolUser) connect() (err error) {
	u.disconnect()
	u.iscsi, err = initiator.Login(initiator.Config{Address: u.a.Host + ":3260", Target: u.disk.ISCSI.Target})
	if err != nil {
		return err
	}
	if u.v4, err = nfsclient.Dial(nfsclient.Options{Address: u.a.Host + ":2049", Owner: u.files.Name}); err != nil {
		return err
	}
	if err := u.v4.Start(); err != nil {
		return err
	}
	_ = u.v4.ReclaimComplete() // It is refused if the server still knows this client.
	u.v3, err = nfs3client.Dial(u.a.Host + ":2049")
	return err
}

func (u *poolUser) disconnect() {
	if u.iscsi != nil {
		_ = u.iscsi.Logout()
	}
	if u.v4 != nil {
		u.v4.Disconnect()
	}
	if u.v3 != nil {
		u.v3.Disconnect()
	}
	u.iscsi, u.v4, u.v3 = nil, nil, nil
}

// stableWrites returns for each protocol a call that replaces the first page.
func (u *poolUser) stableWrites(letter byte) map[string]func() error {
	return map[string]func() error{
		"iSCSI": func() error { _, err := u.iscsi.Run(initiator.WriteFUA(0, pageOf(letter))); return err },
		"NFSv3": func() error { _, err := u.v3.Write(u.file3, 0, pageOf(letter), true); return err },
		"NFSv4": func() error {
			_, err := u.v4.Write(nfsclient.File{Handle: u.file4}, 0, pageOf(letter), nfs.FILE_SYNC4)
			return err
		},
	}
}

// holds checks the first page through each protocol.
func (u *poolUser) holds(letter byte) error {
	viaISCSI, err := u.iscsi.Run(initiator.Read(0, 8))
	if err != nil {
		return fmt.Errorf("iSCSI: %w", err)
	}
	via4, err := u.v4.Read(nfsclient.File{Handle: u.file4}, 0, 4096)
	if err != nil {
		return fmt.Errorf("NFSv4: %w", err)
	}
	via3, err := u.v3.Read(u.file3, 0, 4096)
	if err != nil {
		return fmt.Errorf("NFSv3: %w", err)
	}
	if want := pageOf(letter); !bytes.Equal(viaISCSI, want) || !bytes.Equal(via4.Data, want) ||
		!bytes.Equal(via3, want) {
		u.t.Fatalf("iSCSI reads %.4q, NFSv4 %.4q and NFSv3 %.4q, want %.4q", viaISCSI, via4.Data, via3, want)
	}
	return nil
}

func (u *poolUser) requireWorks(letter byte) {
	u.t.Helper()
	for protocol, write := range u.stableWrites(letter) {
		noError(u.t, protocol+" on pool "+u.disk.Pool, write())
	}
	noError(u.t, "reading back", u.holds(letter))
}

// awaitReturn connects again until the pool serves what it held.
func (u *poolUser) awaitReturn(letter byte) {
	u.t.Helper()
	var last string
	rig.Eventually(u.t, "pool "+u.disk.Pool+" serves again", func() bool {
		err := u.connect()
		if err == nil {
			err = u.holds(letter)
		}
		if err != nil && err.Error() != last {
			last = err.Error()
			u.t.Log("not yet:", last)
		}
		return err == nil
	})
}

// awaitErrorEvent waits for an event of this kind whose message has all the words.
func awaitErrorEvent(t *testing.T, a *rig.Appliance, kind string, words ...string) {
	t.Helper()
	rig.Eventually(t, fmt.Sprintf("there is an event %s with %q", kind, words), func() bool {
		events, err := a.Client.Events(t.Context(), api.EventFilter{Severity: api.SeverityError})
		noError(t, "listing events", err)
		return slices.ContainsFunc(events.Items, func(event api.Event) bool {
			return event.Kind == kind && mentions(event.Message, words...)
		})
	})
}

func mentions(text string, words ...string) bool {
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
}

func requireRefusal(t *testing.T, err error, code api.Code, words ...string) {
	t.Helper()
	if api.CodeOf(err) != code || !mentions(err.Error(), words...) {
		t.Fatalf("got %v (%s), want %s with %q", err, api.CodeOf(err), code, words)
	}
}

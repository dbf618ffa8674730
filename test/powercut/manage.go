package powercut

import (
	"fmt"
	"maps"
	"slices"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/rig"
)

const (
	diskBytes   = 1 << 20
	filesBytes  = 16 << 20
	filesInodes = 256 // The default would let only two volumes fit into the small ext4.
	labelKey    = "mark"
)

var grant = api.Grant{Who: rig.Network, AnyPort: true}

func errorOf[T any](_ T, err error) error { return err }

// blank returns the request for a new volume of the tenant's kind, and the content of that volume.
func (t *tenant) blank(name, pool string) (api.CreateVolume, content) {
	request := api.CreateVolume{
		Name: name, Pool: pool, Protocols: []api.Protocol{t.protocol}, Grants: []api.Grant{grant},
	}
	if t.protocol == api.ProtocolISCSI {
		request.Type, request.SizeBytes, request.Cache = api.TypeBlock, diskBytes, t.cache
		return request, newContent(file{}.resized(diskBytes / sectorBytes))
	}
	request.Type, request.SizeBytes, request.InodeLimit = api.TypeFile, filesBytes, filesInodes
	return request, newContent(file{isDir: true, mode: 0o777})
}

func (t *tenant) snapshotRef(name string) string { return t.volume.ID + "@" + name }

// resizeImage gives the modelled content of a disk the size of its volume.
func (t *tenant) resizeImage(s *state) {
	if t.protocol == api.ProtocolISCSI {
		s.data.put(rootPath, s.data.at(rootPath).resized(int(s.sizeBytes/sectorBytes)))
	}
}

// manageLive makes one call of the API while the volume is in use.
func (t *tenant) manageLive() error {
	next, id := t.next(), t.volume.ID
	switch choice := t.random.IntN(19); {
	case choice >= 16:
		return t.manageMove()
	case choice < 5:
		return t.manageSnapshot()
	case choice < 10:
		return t.manageClone()
	case choice < 11:
		next.sizeBytes += pageSectors * sectorBytes
		t.resizeImage(&next)
		return t.do("API resize", next, func() error {
			return errorOf(t.api.UpdateVolume(t.ctx, id, api.UpdateVolume{SizeBytes: &next.sizeBytes}))
		})
	case choice < 12:
		next.label = fmt.Sprint("label-", t.number())
		return t.do("API label", next, func() error {
			return errorOf(t.api.UpdateVolume(t.ctx, id, api.UpdateVolume{
				Labels: &map[string]string{labelKey: next.label},
			}))
		})
	case choice < 13 && next.hasToken:
		next.hasToken = false
		return t.do("API revoke token", next, func() error { return t.api.RevokeToken(t.ctx, t.volume.Name) })
	case choice < 13:
		next.hasToken = true
		return t.do("API create token", next, func() error {
			return errorOf(t.api.CreateToken(t.ctx, api.CreateToken{Name: t.volume.Name, Role: api.RoleViewer}))
		})
	}
	return t.deny()
}

func (t *tenant) deny() error {
	t.detach()
	t.node.reboot()
	if t.state.movingTo != "" { // The move can switch from now on, and file handles do not follow it.
		t.state.data = t.state.data.withoutHandles()
	}
	next := t.next()
	next.granted = false
	return t.do("API deny", next, func() error { return errorOf(t.api.Deny(t.ctx, t.volume.ID, grant.Who)) })
}

// manageIdle makes one of the calls that need a volume with no client, or grants access again.
func (t *tenant) manageIdle() error {
	next, id := t.next(), t.volume.ID
	switch choice := t.random.IntN(5); {
	case next.movingTo != "":
		return t.manageMove()
	case next.deleted:
		next.deleted = false
		return t.do("API undelete", next, func() error {
			return errorOf(t.api.UndeleteVolume(t.ctx, id, api.Undelete{}))
		})
	case choice < 1:
		next.deleted = true
		return t.do("API delete", next, func() error { return t.api.DeleteVolume(t.ctx, id) })
	case choice < 3 && next.snapshot.ready:
		next.data = next.snapshot.data.clone()
		t.resizeImage(&next)
		return t.do("API restore", next, func() error {
			// The node has rebooted without logging out, so the restore would fault it.
			if v, err := t.api.Volume(t.ctx, id); err != nil {
				return err
			} else if v.Type == api.TypeBlock && len(v.Faults()) == 0 {
				if _, err := t.api.ClearFault(t.ctx, id); err != nil {
					return err
				}
			}
			restoring, err := t.api.RestoreSnapshot(t.ctx, t.snapshotRef(next.snapshot.name))
			if err != nil {
				return err
			}
			return errorOf(t.api.WaitForVolume(t.ctx, restoring, nil))
		})
	}
	next.granted = true
	return t.do("API allow", next, func() error { return errorOf(t.api.Allow(t.ctx, id, grant)) })
}

// manageSnapshot creates the snapshot, waits for it or deletes it, whichever comes next. The tenant keeps writing while
// the snapshot is copied.
func (t *tenant) manageSnapshot() error {
	next, ref := t.next(), t.snapshotRef(t.state.snapshot.name)
	switch {
	case next.snapshot.name == "":
		next.snapshot = copyState{name: fmt.Sprint("s", t.number()), data: next.data.pointInTime()}
		return t.do("API snapshot", next, func() error {
			return errorOf(t.api.CreateSnapshot(t.ctx, api.CreateSnapshot{
				Volume: t.volume.ID, Name: next.snapshot.name,
			}))
		})
	case !next.snapshot.ready:
		next.snapshot.ready = true
		return t.do("API await snapshot", next, func() error {
			snapshot, err := t.api.Snapshot(t.ctx, ref)
			if err != nil {
				return err
			}
			return errorOf(t.api.WaitForSnapshot(t.ctx, snapshot, nil))
		})
	}
	next.snapshot = copyState{}
	return t.do("API delete snapshot", next, func() error { return t.api.DeleteSnapshot(t.ctx, ref) })
}

// manageClone is manageSnapshot for the second volume, which may be in any pool.
func (t *tenant) manageClone() error {
	next, name := t.next(), t.state.clone.name
	switch {
	case name == "":
		return t.makeClone()
	case !next.clone.ready:
		next.clone.ready = true
		return t.do("API await clone", next, func() error {
			clone, err := t.api.Volume(t.ctx, name)
			if err != nil {
				return err
			}
			return errorOf(t.api.WaitForVolume(t.ctx, clone, nil))
		})
	case !next.clone.deleted:
		next.clone.deleted = true
		return t.do("API delete", next, func() error {
			// The client that verified it may still count as connected.
			if _, err := t.api.Deny(t.ctx, name, grant.Who); err != nil {
				return err
			}
			return t.api.DeleteVolume(t.ctx, name)
		})
	}
	next.clone = copyState{}
	return t.do("API purge", next, func() error { return t.api.PurgeVolume(t.ctx, name) })
}

func (t *tenant) makeClone() error {
	next, kind := t.next(), "API create"
	request, data := t.blank(fmt.Sprint(t.volume.Name, "-", t.number()), pick(t, slices.Sorted(maps.Keys(t.pools))))
	switch choice := t.random.IntN(5); {
	case choice < 2 && next.snapshot.ready:
		kind, data = "API clone a snapshot", next.snapshot.data
		request.From, request.SizeBytes = t.snapshotRef(next.snapshot.name), 0
	case choice < 4:
		kind, data, request.From, request.SizeBytes = "API clone a volume", next.data.pointInTime(), t.volume.ID, 0
	}
	next.clone = copyState{name: request.Name, data: data, ready: request.From == ""}
	return t.do(kind, next, func() error { return errorOf(t.api.CreateVolume(t.ctx, request)) })
}

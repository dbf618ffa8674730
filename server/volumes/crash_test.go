package volumes

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/await"
)

// lifecycleChange is one change, and what it needs beside a volume "db" that holds "first".
type lifecycleChange struct {
	prepare func(a *appliance)
	call    func(a *appliance) error
	gone    bool // Once done, repeating it is not_found.
}

func withSnapshot(a *appliance) {
	a.snapshot("db", "s")
	a.put("db", "later")
}

func inTheTrash(a *appliance) { must(a.t, a.DeleteVolume(a.ctx, "db")) }

func lifecycleChanges(kind api.VolumeType) map[string]lifecycleChange {
	create := func(request api.CreateVolume) func(*appliance) error {
		return func(a *appliance) error { return errOf(a.CreateVolume(a.ctx, request)) }
	}
	update := func(request api.UpdateVolume) func(*appliance) error {
		return func(a *appliance) error { return errOf(a.UpdateVolume(a.ctx, "db", request)) }
	}
	changes := map[string]lifecycleChange{
		"create": {call: create(request("new", kind))},
		"clone":  {call: create(api.CreateVolume{Name: "new", From: "db", SizeBytes: 4 * mib})},
		"clone a snapshot into another pool": {
			prepare: func(a *appliance) { withSnapshot(a); a.addPool("other") },
			call:    create(api.CreateVolume{Name: "new", From: "db@s", Pool: "other"}),
		},
		"resize": {call: update(api.UpdateVolume{SizeBytes: new(4 * mib)})},
		"delete": {call: func(a *appliance) error { return a.DeleteVolume(a.ctx, "db") }, gone: true},
		"purge":  {prepare: inTheTrash, call: func(a *appliance) error { return a.PurgeVolume(a.ctx, "db") }, gone: true},
		"snapshot": {call: func(a *appliance) error {
			return errOf(a.CreateSnapshot(a.ctx, api.CreateSnapshot{Volume: "db", Name: "s"}))
		}},
		"delete a snapshot": {prepare: withSnapshot, call: func(a *appliance) error { return a.DeleteSnapshot(a.ctx, "db@s") }, gone: true},
		"restore":           {prepare: withSnapshot, call: func(a *appliance) error { return errOf(a.RestoreSnapshot(a.ctx, "db@s")) }},
	}
	if kind == api.TypeFile { // The rest take the same steps for both types.
		return changes
	}
	published := func(a *appliance) {
		a.register("one", clientIQN, "192.0.2.21")
		a.create(api.CreateVolume{Name: "blank", Type: kind, SizeBytes: mib, Grants: []api.Grant{{Who: "node:one"}}})
	}
	maps.Copy(changes, map[string]lifecycleChange{
		"label": {call: update(api.UpdateVolume{Labels: &map[string]string{"a": "b"}})},
		"allow": {call: func(a *appliance) error { return errOf(a.Allow(a.ctx, "db", api.Grant{Who: "10.0.0.0/8"})) }},
		"deny":  {call: func(a *appliance) error { return errOf(a.Deny(a.ctx, "db", client)) }},
		"undelete": {prepare: inTheTrash, gone: true, call: func(a *appliance) error {
			return errOf(a.UndeleteVolume(a.ctx, "db", api.Undelete{As: "back"}))
		}},
		"adopt": {call: func(a *appliance) error {
			return errOf(a.CreateVolume(a.ctx, api.CreateVolume{Name: "new", AdoptPath: a.folder("old"), SizeBytes: mib}))
		}},
		"move a node": {prepare: published, call: func(a *appliance) error {
			return errOf(a.RegisterNode(a.ctx, "one", api.RegisterNode{IQN: clientIQN, Addresses: []string{"192.0.2.22"}}))
		}},
		"begin to format": {prepare: published, call: func(a *appliance) error {
			return errOf(a.SetContent(a.ctx, "one", "blank", api.ContentFormatting))
		}},
		"add a pool": {call: func(a *appliance) error {
			return errOf(a.AddPool(a.ctx, api.AddPool{Name: "other", Path: a.folder("other")}))
		}},
		"remove a pool": {prepare: func(a *appliance) { a.addPool("other") }, gone: true, call: func(a *appliance) error {
			return a.RemovePool(a.ctx, "other")
		}},
		"recover": {prepare: func(a *appliance) { withSnapshot(a); a.loseInventory() }, call: func(a *appliance) error {
			recovery, err := a.Recover(a.ctx)
			if len(recovery.Problems) > 0 {
				return errors.New(recovery.Problems[0])
			}
			return err
		}},
	})
	return changes
}

// fault fails write number step, and if it lasts, all after it: to the disks, that is a crash.
type fault struct {
	step    int64
	lasts   bool
	err     error
	counted atomic.Int64
}

func (f *fault) tripped() bool { return f.counted.Load() > f.step }

func (f *fault) onStep(_, name string) error {
	if name == "check" { // It writes nothing.
		if f.lasts && f.tripped() {
			return f.err
		}
		return nil
	}
	if n := f.counted.Add(1) - 1; n == f.step || n > f.step && f.lasts {
		return f.err
	}
	return nil
}

// sweep fails step 0, 1, 2… of each change until it runs through. After each failure and mend, the change
// must be done or undone, with no orphan; done, if the caller was told so; and done once it is repeated.
func sweep(t *testing.T, kind api.VolumeType, newFault func(step int64) *fault, mend func(*appliance)) {
	for name, change := range lifecycleChanges(kind) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			prepared := func() *appliance {
				a := newAppliance(t)
				a.create(request("db", kind))
				a.put("db", "first")
				if change.prepare != nil {
					change.prepare(a)
				}
				a.quiesce()
				return a
			}
			a := prepared()
			undone := a.describe()
			must(t, change.call(a))
			a.quiesce()
			done := a.describe()
			a.stop()
			if done == undone {
				t.Fatal("the change cannot be seen")
			}

			for step := int64(0); ; step++ {
				a, f := prepared(), newFault(step)
				a.atStep(f.onStep)
				err := change.call(a)
				a.awaitCopies()
				told := err == nil && !a.showsUnfinishedWork()
				if !f.tripped() {
					must(t, err)
					if a.stop(); step == 0 {
						t.Fatal("the change has no step")
					}
					return
				}
				mend(a)
				a.quiesce()
				state := a.describe()
				if name != "recover" || state != undone { // Until then, the pool holds what the inventory lacks.
					a.requireTidy()
				}
				if state != done && (told || state != undone) {
					t.Fatalf("after step %d and the answer %v:\n%s\n\nwant:\n%s", step, err, state, done)
				}
				if err := change.call(a); !change.gone || state != done || api.CodeOf(err) != api.CodeNotFound {
					must(t, err)
				}
				a.quiesce()
				a.requireTidy()
				equal(t, a.describe(), done)
				a.stop()
			}
		})
	}
}

func TestACrashAtEveryStep(t *testing.T) {
	eachType(t, func(t *testing.T, kind api.VolumeType) {
		crash := func(step int64) *fault { return &fault{step: step, lasts: true, err: errors.New("crashed")} }
		sweep(t, kind, crash, (*appliance).restart)
	})
}

// Here the appliance lives on, and its background work has to do the mending.
func TestAFailedWriteAtEveryStep(t *testing.T) {
	t.Parallel()
	sweep(t, api.TypeBlock, func(step int64) *fault { return &fault{step: step, err: unix.EIO} }, func(a *appliance) {
		a.quiesce()
		if !slices.ContainsFunc(got(a.Events(a.ctx, api.EventFilter{Severity: api.SeverityError}))(a.t).Items, func(e api.Event) bool {
			return strings.Contains(e.Message, unix.EIO.Error())
		}) && !strings.HasSuffix(a.t.Name(), "add_a_pool") {
			a.t.Fatal("no event tells of the failure")
		}
	})
}

// showsUnfinishedWork reports whether a client that waits for a copy would not be told that it has worked.
func (a *appliance) showsUnfinishedWork() bool {
	for _, v := range got(a.Volumes(a.ctx, api.VolumeFilter{}))(a.t).Items {
		if v.State == api.StateCreating || v.State == api.StateRestoring || a.lookUp(v.ID).current().problem != "" {
			return true
		}
	}
	return slices.ContainsFunc(got(a.Snapshots(a.ctx, api.SnapshotFilter{}))(a.t).Items, func(s api.Snapshot) bool {
		return s.State == api.StateCreating || s.State == api.StateFailed
	})
}

// quiesce has the tenders work until no copy runs, no volume is open, and nothing is owed.
func (a *appliance) quiesce() {
	a.t.Helper()
	sites := a.allSites()
	await.Until(a.t, "all is settled", func() bool {
		for _, s := range sites {
			if p, err := a.online(s); err == nil {
				a.measureAll(s, p)
			}
			a.settleAll(s)
		}
		a.mu.RLock()
		defer a.mu.RUnlock()
		for _, v := range a.volumes {
			if _, due := v.site.unsettled[v]; due || v.opens > 0 || len(v.turn) > 0 {
				return false
			}
		}
		return !slices.ContainsFunc(sites, func(s *site) bool { return s.copies > 0 || len(s.unsettledSnapshots) > 0 })
	})
}

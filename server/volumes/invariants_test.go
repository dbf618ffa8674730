package volumes

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store"
)

// requireTidy checks that memory, the inventory, the pools and the gateways agree, that no change is half
// made, and that nothing lies on a pool without a record.
func (a *appliance) requireTidy() {
	a.t.Helper()
	a.awaitCopies()
	t := a.t
	rows := got(a.db.Load())(t)
	equal(t, []int{len(rows.Volumes), len(rows.Snapshots)}, []int{len(a.volumes), len(a.snapshots)})
	for _, s := range a.allSites() {
		p := got(a.online(s))(t)
		contents := got(p.Scan())(t)
		if len(contents.Problems) > 0 {
			t.Fatalf("pool %s: %v", s.name, contents.Problems[0].Err)
		}
		onPool, recorded, want := map[store.ID]string{}, map[store.ID]string{}, sums{}
		for _, manifest := range contents.Volumes {
			onPool[manifest.ID] = string(got(json.Marshal(manifest))(t))
		}
		for _, manifest := range contents.Snapshots {
			onPool[manifest.ID] = string(got(json.Marshal(manifest))(t))
		}
		for _, row := range rows.Volumes {
			if r := got(recordOf(row))(t); row.Pool == s.name {
				v := a.lookUp(row.ID)
				a.requireAtRest(row.Name, r.state, r.pending)
				equal(t, string(got(json.Marshal(v.current().Manifest))(t)), row.Manifest)
				equal(t, a.table.ByID(r.ID) != nil, r.state == api.StateReady)
				if r.state != api.StateFailed {
					recorded[r.ID] = row.Manifest
				}
				want.add(&r, a.usedBy(v).Bytes, +1)
			}
		}
		for _, row := range rows.Snapshots {
			if r := got(snapshotRecordOf(row))(t); row.Pool == s.name {
				a.requireAtRest(row.Name, r.state, r.pending)
				if r.state != api.StateFailed {
					recorded[r.ID] = row.Manifest
				}
				want.snapshotBytes += r.UsedBytes
			}
		}
		equal(t, onPool, recorded)
		a.mu.RLock()
		have := s.sums
		a.mu.RUnlock()
		if have.promisedBytes != want.promisedBytes || have.snapshotBytes != want.snapshotBytes || have.liveBytes < 0 || have.trashBytes < 0 {
			t.Fatalf("pool %s counts %+v, and its records add up to %+v", s.name, have, want)
		}
		a.requireNoLeftovers(p.Info().Path)
	}
}

func (a *appliance) requireAtRest(name string, state api.State, owed pending) {
	a.t.Helper()
	if !isWhole(state) && state != api.StateFailed || owed != 0 {
		a.t.Fatalf("%s is %s, and is owed %b", name, state, owed)
	}
}

// requireNoLeftovers looks for the folders that copies and restores work in.
func (a *appliance) requireNoLeftovers(poolPath string) {
	a.t.Helper()
	for _, path := range got(filepath.Glob(filepath.Join(poolPath, "*", "*", "*")))(a.t) {
		if info, err := os.Lstat(path); err == nil && info.IsDir() && info.Name() != "data" {
			a.t.Fatalf("%s was left behind", path)
		}
	}
}

// describe returns all that a user can see of the appliance, without what differs from run to run.
func (a *appliance) describe() string {
	a.t.Helper()
	var lines []string
	add := func(parts ...any) { lines = append(lines, string(got(json.Marshal(parts))(a.t))) }
	for _, deleted := range []bool{false, true} {
		for _, v := range got(a.Volumes(a.ctx, api.VolumeFilter{Deleted: deleted}))(a.t).Items {
			if v.State == api.StateFailed { // It holds nothing, and only says why.
				continue
			}
			add(v.Name, v.State, v.Pool, v.SizeBytes, v.InodeLimit, v.Protocols, v.Labels, v.Grants, v.Content)
			if !deleted {
				export := a.table.ByName(v.Name).Export()
				add(v.Name, a.text(v.Name), export.Grants, export.SizeBytes, export.Unavailable)
			}
			if !deleted && v.Type == api.TypeBlock {
				add(v.Name, got(os.Stat(a.table.ByName(v.Name).Export().Path))(a.t).Size())
			}
		}
	}
	for _, snap := range got(a.Snapshots(a.ctx, api.SnapshotFilter{}))(a.t).Items {
		if snap.State != api.StateFailed {
			add(snap.Name, snap.State, snap.SizeBytes, snap.Labels)
		}
	}
	for _, node := range got(a.Nodes(a.ctx, api.Paging{}))(a.t).Items {
		add(node.Name, node.IQN, node.Addresses)
	}
	for _, p := range got(a.Pools(a.ctx, api.Paging{}))(a.t).Items {
		add(p.Name, p.State, p.Default, p.Overcommit, p.Space.PromisedBytes)
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

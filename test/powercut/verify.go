package powercut

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/snapshot"
)

// observation is what was found of a tenant after a cut.
type observation struct {
	oldHandles  [][]byte // File handles from before the cut, which are tried before any lookup.
	syncsFailed bool     // The filesystems stopped before the appliance did, so its syncs may have failed.

	lossReported bool // The protocol told the client that its unstable writes may be lost.
	settings
	pool            string
	reservation     reservation
	data            found
	snapshot, clone foundCopy
}

type foundCopy struct {
	name  string
	state api.State
	data  found // If it is ready.
}

// verify checks that everything acknowledged has survived a cut, and leaves the tenant connected.
func (t *tenant) verify(listed listing, syncsFailed bool) error {
	candidates := []state{t.state}
	if t.inFlight != nil {
		candidates = append(candidates, *t.inFlight)
	}
	s := observation{syncsFailed: syncsFailed}
	for _, candidate := range candidates {
		for name := range candidate.data.names {
			if handle := candidate.data.at(name).handle; handle != nil {
				s.oldHandles = append(s.oldHandles, handle)
			}
		}
	}
	if err := t.observe(listed, &s); err != nil {
		return err
	}
	var differences []error
	for _, candidate := range candidates {
		if !s.lossReported {
			candidate.data = candidate.data.withAcknowledgedStable()
		}
		err := candidate.check(&s)
		if err == nil {
			return t.continueFrom(candidate, &s)
		}
		differences = append(differences, err)
	}
	return fmt.Errorf("in pool %s, the last call was %s (in flight: %t): %w",
		s.pool, t.lastCall, t.inFlight != nil, errors.Join(differences...))
}

func (t *tenant) observe(listed listing, s *observation) (err error) {
	i := slices.IndexFunc(listed.volumes, func(v api.Volume) bool { return v.ID == t.volume.ID })
	if i < 0 {
		return errors.New("the volume is gone")
	}
	v := listed.volumes[i]
	s.pool = v.Pool
	s.settings = settings{
		sizeBytes: v.SizeBytes, label: v.Labels[labelKey], granted: len(v.Grants) > 0,
		deleted:  v.State == api.StateDeleted,
		hasToken: slices.ContainsFunc(listed.tokens, func(token api.Token) bool { return token.Name == v.Name }),
	}
	if err := retryUntilTimeout(func() error { return t.checkManifest(s.pool, s.settings) }); err != nil {
		return err
	}
	if s.deleted {
		_, err = t.api.UndeleteVolume(t.ctx, v.ID, api.Undelete{})
	}
	if err == nil && !s.granted {
		_, err = t.api.Allow(t.ctx, v.ID, grant)
	}
	if err == nil {
		t.connection, err = t.attach(t.volume, &t.node)
	}
	if err != nil {
		return err
	}
	return errors.Join(t.connection.readAfterCut(t, s), t.observeSnapshot(listed, &s.snapshot),
		t.observeClone(listed, &s.clone))
}

// checkManifest requires the manifest to agree with the inventory, so that the pool alone is enough to rebuild from.
func (t *tenant) checkManifest(pool string, want settings) error {
	text, err := os.ReadFile(filepath.Join(t.pools[pool], "volumes", t.volume.ID, "manifest.json"))
	var manifest struct {
		Content struct {
			SizeBytes int64      `json:"size_bytes"`
			DeletedAt *time.Time `json:"deleted_at"`
		}
	}
	if err := cmp.Or(err, json.Unmarshal(text, &manifest)); err != nil {
		return fmt.Errorf("the manifest: %w", err)
	}
	if manifest.Content.SizeBytes != want.sizeBytes || (manifest.Content.DeletedAt != nil) != want.deleted ||
		bytes.Contains(text, []byte(grant.Who)) != want.granted || !bytes.Contains(text, []byte(want.label+`"`)) {
		return fmt.Errorf("the inventory has %+v, and the manifest %s", want, text)
	}
	return nil
}

// observeSnapshot reads the snapshot from the pool's directory. The tenant's restores and clones check it through the
// protocols too.
func (t *tenant) observeSnapshot(listed listing, into *foundCopy) (err error) {
	for _, snapshot := range listed.snapshots {
		if snapshot.VolumeID != t.volume.ID {
			continue
		} else if into.name != "" {
			return fmt.Errorf("there are two snapshots, %s and %s", into.name, snapshot.Name)
		}
		if into.name, into.state = snapshot.Name, snapshot.State; into.state == api.StateReady {
			into.data, err = readDirectory(filepath.Join(t.pools[snapshot.Pool], "snapshots", snapshot.ID, "data"),
				snapshot.Type)
		}
	}
	return err
}

func readDirectory(dir string, kind api.VolumeType) (found, error) {
	if kind == api.TypeBlock {
		id, _ := store.ParseID(filepath.Base(filepath.Dir(dir)))
		image, err := snapshot.OpenDisk(dir, id)
		if err != nil {
			return nil, err
		}
		data, err := io.ReadAll(io.NewSectionReader(image, 0, image.Size()))
		return found{rootPath: {writeIDs: writeIDsIn(data)}}, err
	}
	all, root := found{}, os.DirFS(dir)
	return all, fs.WalkDir(root, rootPath, func(name string, _ fs.DirEntry, err error) error {
		info, statErr := fs.Stat(root, name)
		if err := cmp.Or(err, statErr); err != nil {
			return err
		}
		var data []byte
		if !info.IsDir() {
			data, err = fs.ReadFile(root, name)
		}
		all[name] = foundFile{isDir: info.IsDir(), mode: uint32(info.Mode().Perm()), writeIDs: writeIDsIn(data)}
		return err
	})
}

func (t *tenant) observeClone(listed listing, into *foundCopy) error {
	for _, clone := range listed.volumes {
		if !strings.HasPrefix(clone.Name, t.volume.Name+"-") {
			continue
		} else if into.name != "" {
			return fmt.Errorf("there are two clones, %s and %s", into.name, clone.Name)
		}
		if into.name, into.state = clone.Name, clone.State; into.state != api.StateReady {
			continue
		}
		if len(clone.Grants) == 0 {
			if _, err := t.api.Allow(t.ctx, clone.ID, grant); err != nil {
				return err
			}
		}
		reader, err := t.attach(clone, new(node))
		if err != nil {
			return err
		}
		var s observation
		err = reader.read(&s)
		reader.detach()
		if into.data = s.data; err != nil {
			return err
		}
	}
	return nil
}

func (s state) check(got *observation) error {
	switch {
	case got.settings != s.settings:
		return fmt.Errorf("the API shows %+v, want %+v", got.settings, s.settings)
	case got.reservation != s.reservation:
		return fmt.Errorf("the reservation is %+v, want %+v", got.reservation, s.reservation)
	}
	return cmp.Or(s.placement.check(got.pool), s.data.check(got.data), s.snapshot.check("snapshot", got.snapshot),
		s.clone.check("clone", got.clone))
}

func (r copyState) check(kind string, got foundCopy) error {
	switch {
	case got.name != r.name:
		return fmt.Errorf("the %s is %q, want %q", kind, got.name, r.name)
	case r.name == "", got.state == api.StateFailed && !r.ready, got.state == api.StateDeleted && r.deleted:
		return nil
	case got.state != api.StateReady || r.deleted:
		return fmt.Errorf("%s %s is %s (reported ready: %t, deleted: %t)", kind, r.name, got.state, r.ready, r.deleted)
	}
	if err := r.data.check(got.data); err != nil {
		return fmt.Errorf("%s %s is ready, but %w", kind, r.name, err)
	}
	return nil
}

// continueFrom makes what was found the tenant's state, and deletes the copies that failed because of the cut.
func (t *tenant) continueFrom(s state, got *observation) error {
	var dropped int
	s.data, dropped = s.data.asFound(got.data)
	s.granted, s.deleted, s.placement = true, false, placement{pool: got.pool}
	t.counts.droppedSectors += dropped
	err := errors.Join(
		t.continueWithCopy(&s.snapshot, got.snapshot, func() error {
			return t.api.DeleteSnapshot(t.ctx, t.snapshotRef(got.snapshot.name))
		}),
		t.continueWithCopy(&s.clone, got.clone, func() error { return t.api.DeleteVolume(t.ctx, got.clone.name) }),
	)
	t.state, t.inFlight = s, nil
	return err
}

func (t *tenant) continueWithCopy(r *copyState, got foundCopy, remove func() error) error {
	switch got.state {
	case api.StateReady:
		r.ready = true
		t.counts.completeCopies++
	case api.StateFailed:
		*r = copyState{}
		t.counts.failedCopies++
		return remove()
	}
	return nil
}

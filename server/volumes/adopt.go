package volumes

import (
	"context"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store/pool"
)

// adopt makes v a volume that serves a folder or an image in place. Its pool holds only the manifest and
// the snapshots.
func (m *Manager) adopt(ctx context.Context, v *volume, p *pool.Pool, request api.CreateVolume) error {
	about := subject{title: fmt.Sprintf("volume %q", request.Name), site: v.site}
	found, err := p.Inspect(request.AdoptPath)
	if err != nil {
		return m.blame(ctx, about, "adopt_path", err)
	}
	apart := func() error { return m.checkAdoptionLocked(request.Name, found.Path) }
	if err := m.check(apart); err != nil {
		return err
	}
	if request.Type != "" && request.Type != api.VolumeType(found.Type) {
		return invalid("type", "%s: %q would make a %s volume; leave the type out", about.title, found.Path, found.Type)
	}
	request.Type = api.VolumeType(found.Type)
	switch {
	case found.Type == pool.Block && request.SizeBytes != 0 && request.SizeBytes != found.SizeBytes:
		return invalid("size_bytes", "%s: the image has %d bytes; leave the size out, and resize it afterwards", about.title, found.SizeBytes)
	case found.Type == pool.Block:
		request.SizeBytes = found.SizeBytes
	case request.SizeBytes == 0: // Only its filesystem holds it.
		var stat unix.Statfs_t
		if err := unix.Statfs(found.Path, &stat); err != nil {
			return fmt.Errorf("statfs %q: %w", found.Path, err)
		}
		request.SizeBytes = min(max(int64(stat.Blocks)*stat.Frsize, minSizeBytes), maxSizeBytes)
	}
	r, err := m.draft(v.id, request)
	if err != nil {
		return err
	}
	r.AdoptedPath = found.Path
	if r.Type == pool.Block {
		r.Content = api.ContentWritten
	} else if !r.OwnInodes { // It may hold more files than its size would allow.
		r.InodeLimit, r.OwnInodes = 0, true
	}
	if err := m.admit(ctx, v, p, r, apart); err != nil {
		return err
	}
	return m.settle(ctx, v)
}

// checkAdoptionLocked refuses a path through which clients could reach secrets or another volume. The pool
// has already refused its own folders, and those of any pool that is mounted.
func (m *Manager) checkAdoptionLocked(name, path string) error {
	if path == "" {
		return nil
	}
	refuse := func(format string, args ...any) error {
		return api.Errorf(api.CodeInUse, "volume %q: %q overlaps %s; choose a path apart from it",
			name, path, fmt.Sprintf(format, args...)).At("adopt_path")
	}
	if overlap(path, m.config.DataDir) {
		return refuse("the data folder %q", m.config.DataDir)
	}
	for _, s := range m.sites {
		if pool.Within(s.row.Path, path) {
			return refuse("pool %q", s.name)
		}
	}
	for v := range m.adopted {
		// One with the same name is the same call, made twice.
		if other := v.record.Load(); other.Name != name && overlap(path, other.AdoptedPath) {
			return refuse("volume %q", other.Name)
		}
	}
	return nil
}

func overlap(a, b string) bool { return pool.Within(a, b) || pool.Within(b, a) }

// samePath reports whether a path as it was typed leads to one that has been resolved.
func samePath(typed, resolved string) bool {
	if typed == resolved || typed == "" {
		return typed == resolved
	}
	target, err := filepath.EvalSymlinks(typed)
	return err == nil && target == resolved
}

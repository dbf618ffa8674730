package pool

import (
	"encoding/binary"
	"errors"
	"math"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/quota"
)

const (
	maxProjectID = math.MaxUint32 - 1

	// A pool that is given no range of project IDs picks one of these at random. They are far above the IDs that
	// administrators choose, and so many that two pools on one filesystem seldom collide.
	defaultRangesStart = 1_000_000_000
	defaultRanges      = 10_000
	defaultRangeSize   = 100_000

	// maxProjectLookups limits how many IDs one search looks up in the filesystem.
	maxProjectLookups = 256
)

// quotaDriver manages a filesystem's project quotas, through the kernel or through Lustre's tools.
type quotaDriver interface {
	Tag(dir string, id uint32) error
	TagOf(dir string) (uint32, error)
	Project(id uint32) (quota.Project, error)
	SetLimit(id uint32, limit quota.Amount) error
	Enforced(dir string, id uint32) (bool, error)
}

func (i Info) quotaDriver() quotaDriver {
	if i.Lustre != nil {
		return i.Lustre
	}
	return quota.Filesystem{Dir: i.Path, Device: i.mount.Source}
}

// ProjectRange is the inclusive range of project IDs that a pool may use. The last ID is reserved for probing.
type ProjectRange struct {
	First uint32 `json:"first"`
	Last  uint32 `json:"last"`
}

func (r *ProjectRange) validate() error {
	if r != nil && (r.First == 0 || r.First >= r.Last || r.Last > maxProjectID) {
		return errorf(ErrUnsuitable, "project IDs %d to %d are not a valid range; give two or more from 1 to %d",
			r.First, r.Last, uint32(maxProjectID))
	}
	return nil
}

func defaultProjects(id store.ID) ProjectRange {
	first := defaultRangesStart + binary.BigEndian.Uint32(id[:])%defaultRanges*defaultRangeSize
	return ProjectRange{First: first, Last: first + defaultRangeSize - 1}
}

// Projects hands out a pool's project IDs, and sets their quotas.
type Projects struct {
	info   *Info
	guard  *guard
	dir    *directory
	driver quotaDriver // Nil if volumes get no project IDs.

	claimMu sync.Mutex // Guards next.
	next    uint32

	mu       sync.Mutex        // Guards untagged. No I/O is done under it.
	untagged map[store.ID]bool // Volumes whose directory has lost its project ID.
}

// open turns project IDs on if the probe has found that they work.
func (ps *Projects) open(found probed) {
	ps.next = ps.info.Projects.First
	if found.Projects {
		ps.driver = ps.info.quotaDriver()
	}
}

// Claim returns an unused project ID for a new volume, or zero if the volume needs none. An ID is unused if the
// filesystem has no files and no limits for it, and taken returns false. The caller uses taken to exclude the IDs of
// volumes that it has recorded but not yet created.
func (ps *Projects) Claim(kind Type, taken func(id uint32) bool) (uint32, error) {
	if ps.driver == nil || !drivers[kind].usesProject(*ps.info) {
		return 0, nil
	}
	ps.claimMu.Lock()
	defer ps.claimMu.Unlock()
	span, lookups := ps.info.Projects, 0
	for left := span.Last - span.First; left > 0 && lookups < maxProjectLookups; left-- {
		id := ps.next
		if ps.next++; ps.next == span.Last {
			ps.next = span.First
		}
		if taken(id) {
			continue
		}
		lookups++
		if project, err := ps.driver.Project(id); err != nil {
			return 0, err
		} else if project == (quota.Project{}) {
			return id, nil
		}
	}
	return 0, errorf(ErrNoProject, "no free project ID was found from %d to %d; "+
		"purge deleted volumes, or add a pool with another range", span.First, span.Last)
}

// spare finds an unused ID for the probe. The reserved one may still be charged for an earlier probe's files.
func (r ProjectRange) spare(driver quotaDriver) (uint32, error) {
	for id := r.Last; id >= r.First && r.Last-id < maxProjectLookups; id-- {
		if project, err := driver.Project(id); err != nil || project == (quota.Project{}) {
			return id, err
		}
	}
	return 0, errorf(ErrNoProject, "the last project IDs from %d to %d are all in use", r.First, r.Last)
}

func (ps *Projects) has(m Manifest) bool { return ps.driver != nil && m.ProjectID != 0 }

// tag puts a new data directory into the volume's project, if it has one.
func (ps *Projects) tag(m Manifest, dataDir string) error {
	if !ps.has(m) {
		return nil
	}
	// If the pool itself is inside a project, the parent has inherited that ID, and the kernel would refuse to rename a
	// directory of another project in it.
	return errors.Join(ps.driver.Tag(filepath.Dir(dataDir), 0), ps.driver.Tag(dataDir, m.ProjectID))
}

// checkTag records whether a file volume's directory still has its project ID. It loses the ID when the pool is copied
// to another disk, or restored while quotas are off. The gateway must then enforce the size by counting.
func (ps *Projects) checkTag(m Manifest) error {
	if m.ProjectID == 0 || !ps.info.Capabilities.ProjectQuota {
		return nil
	}
	id, err := ps.driver.TagOf(ps.dir.dataPath(m))
	if err != nil {
		return err
	}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if id == m.ProjectID {
		delete(ps.untagged, m.ID)
	} else {
		ps.untagged[m.ID] = true
	}
	return nil
}

func (ps *Projects) isUntagged(id store.ID) bool {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return ps.untagged[id]
}

// enforceQuota sets the quota of a volume's project, if it has one.
func (ps *Projects) enforceQuota(m Manifest) error {
	return ps.setLimit(m, drivers[m.Type].projectLimit(m))
}

func (ps *Projects) setLimit(m Manifest, limit quota.Amount) error {
	if !ps.has(m) {
		return nil
	}
	if err := ps.guard.step("set the quota"); err != nil {
		return err
	}
	return ps.dir.reserve.Retry(func() error { return ps.driver.SetLimit(m.ProjectID, limit) })
}

// usage returns what a volume's project takes.
func (ps *Projects) usage(m Manifest) (Usage, error) {
	// On Lustre, statfs avoids the cost of running lfs. It reports the project's figures if the project's limit is
	// smaller than the filesystem, but it never reports usage above that limit.
	var stat unix.Statfs_t
	if ps.info.Lustre != nil && unix.Statfs(ps.dir.dataPath(m), &stat) == nil && stat.Bfree > 0 &&
		int64(stat.Blocks) == m.SizeBytes/stat.Frsize && int64(stat.Files) == m.InodeLimit {
		return Usage{Bytes: int64(stat.Blocks-stat.Bfree) * stat.Frsize, Inodes: int64(stat.Files - stat.Ffree)}, nil
	}
	project, err := ps.driver.Project(m.ProjectID)
	if err == nil && project.Used.Inodes == 0 { // It lacks even the volume's directory.
		err = ps.checkTag(m)
	}
	return Usage{Bytes: project.Used.Bytes, Inodes: project.Used.Inodes}, err
}

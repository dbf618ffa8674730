package pool

import (
	"encoding/binary"
	"math"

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

// projects manages a filesystem's project quotas, through the kernel or through Lustre's tools.
type projects interface {
	Tag(dir string, id uint32) error
	TagOf(dir string) (uint32, error)
	Project(id uint32) (quota.Project, error)
	SetLimit(id uint32, limit quota.Amount) error
	Enforced(dir string, id uint32) (bool, error)
}

func (p *Pool) projectDriver() projects {
	if p.info.Lustre != nil {
		return p.info.Lustre
	}
	return quota.Filesystem{Dir: p.info.Path, Device: p.mount.Source}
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

// ClaimProject returns an unused project ID for a new volume, or zero if the volume needs none. An ID is unused if the
// filesystem has no files and no limits for it, and taken returns false. The caller uses taken to exclude the IDs of
// volumes that it has recorded but not yet created.
func (p *Pool) ClaimProject(kind Type, taken func(id uint32) bool) (uint32, error) {
	if p.projects == nil || !drivers[kind].usesProject(p.info) {
		return 0, nil
	}
	p.projectMu.Lock()
	defer p.projectMu.Unlock()
	span, lookups := p.info.Projects, 0
	for left := span.Last - span.First; left > 0 && lookups < maxProjectLookups; left-- {
		id := p.nextProject
		if p.nextProject++; p.nextProject == span.Last {
			p.nextProject = span.First
		}
		if taken(id) {
			continue
		}
		lookups++
		if project, err := p.projects.Project(id); err != nil {
			return 0, err
		} else if project == (quota.Project{}) {
			return id, nil
		}
	}
	return 0, errorf(ErrNoProject, "no free project ID was found from %d to %d; "+
		"purge deleted volumes, or add a pool with another range", span.First, span.Last)
}

// spareProject finds an unused ID for the probe. The reserved one may still be charged for an earlier probe's files.
func (p *Pool) spareProject(driver projects) (uint32, error) {
	span := p.info.Projects
	for id := span.Last; id >= span.First && span.Last-id < maxProjectLookups; id-- {
		if project, err := driver.Project(id); err != nil || project == (quota.Project{}) {
			return id, err
		}
	}
	return 0, errorf(ErrNoProject, "the last project IDs from %d to %d are all in use", span.First, span.Last)
}

func (p *Pool) hasProject(m Manifest) bool { return p.projects != nil && m.ProjectID != 0 }

// checkTag records whether a file volume's directory still has its project ID. It loses the ID when the pool is copied
// to another disk, or restored while quotas are off. The gateway must then enforce the size by counting.
func (p *Pool) checkTag(m Manifest) error {
	if m.ProjectID == 0 || !p.info.Capabilities.ProjectQuota {
		return nil
	}
	id, err := p.projects.TagOf(p.DataPath(m))
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if id == m.ProjectID {
		delete(p.untagged, m.ID)
	} else {
		p.untagged[m.ID] = true
	}
	return nil
}

func (p *Pool) isUntagged(id store.ID) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.untagged[id]
}

// enforceQuota sets the quota of a volume's project, if it has one.
func (p *Pool) enforceQuota(m Manifest) error {
	return p.setLimit(m, drivers[m.Type].projectLimit(m))
}

func (p *Pool) setLimit(m Manifest, limit quota.Amount) error {
	if !p.hasProject(m) {
		return nil
	}
	if err := p.step("set the quota"); err != nil {
		return err
	}
	return p.withReserve(func() error { return p.projects.SetLimit(m.ProjectID, limit) })
}

package pool

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/disk"
	"stowage.dev/stowage/store/lustre"
	"stowage.dev/stowage/store/quota"
	"stowage.dev/stowage/store/sparse"
	"stowage.dev/stowage/store/tree"
)

// sampleBytes exceeds the block size of every filesystem, so that a hole of this size is never rounded away.
const sampleBytes = 128 << 10

// probed holds the results of probing a filesystem. The latest are stored, for when the pool is too full to probe.
type probed struct {
	Reflink    bool `json:"reflink"`
	PunchHole  bool `json:"punch_hole"`
	Allocate   bool `json:"allocate"`
	SeekHole   bool `json:"seek_hole"`
	NoWaitRead bool `json:"no_wait_read"`
	Xattrs     bool `json:"xattrs"`

	Projects      bool   `json:"projects"`                 // Project IDs and limits can be set.
	ProjectsError string `json:"projects_error,omitempty"` // Why they can't.
	Enforced      bool   `json:"enforced"`

	LimitsRoot          lustre.Answer `json:"root_obeys_quota,omitempty"`
	RefusesUnknownUsers lustre.Answer `json:"refuses_unknown_users,omitempty"`
}

func (probed) formatVersion() int { return 1 }

// prober tests what a pool's filesystem supports, in a scratch directory of the pool.
type prober struct {
	info  *Info
	guard *guard
	dir   *directory
}

// run probes the filesystem, and stores the results. It is called each time the pool is opened, because mount options,
// the kernel and the process's privileges can change.
func (pr prober) run() (probed, error) {
	record := pr.dir.record(pr.info.Path, capabilitiesName)
	last, _ := load[probed](record) // Without it, a full pool has no optional capability.
	found, err := pr.runProbes()
	if disk.IsFull(err) {
		found, err = last, nil
	}
	if err == nil && found != last {
		err = save(record, found)
	}
	if err != nil && !disk.IsFull(err) {
		return probed{}, err
	}
	return found, nil
}

// capabilities adds those that are not stored to the results of probing. The marker is the pool's.
func (found probed) capabilities(info Info, marker *os.File) store.Capabilities {
	return store.Capabilities{
		Reflink: found.Reflink, PunchHole: found.PunchHole, Allocate: found.Allocate, SeekHole: found.SeekHole,
		NoWaitRead: found.NoWaitRead, Xattrs: found.Xattrs, ProjectQuota: found.Enforced,
		Locks: info.locksAreShared(), KernelHandles: opensByHandle(marker),
	}
}

func (pr prober) runProbes() (found probed, err error) {
	scratch := pr.dir.path(scratchName)
	clean := func() error { return tree.RemoveAll(pr.guard.life, scratch) }
	if err := clean(); err != nil {
		return found, err
	}
	if err := makeDir(scratch, privateDirMode); err != nil {
		return found, err
	}
	defer func() { err = errors.Join(err, clean()) }()
	if err := probeFiles(scratch, &found); err != nil {
		return found, err
	}
	if pr.info.Lustre != nil {
		open := filepath.Join(scratch, "open")
		if err := makeDir(open, exportMode); err != nil {
			return found, err
		}
		found.RefusesUnknownUsers = lustre.RefusesUnknownUsers(open)
	}
	if err := pr.probeProjects(filepath.Join(scratch, "project"), &found); disk.IsFull(err) {
		return found, err
	} else if err != nil {
		found.ProjectsError = err.Error()
	}
	return found, nil
}

func probeFiles(scratch string, found *probed) error {
	sample, err := os.Create(filepath.Join(scratch, "sample"))
	if err != nil {
		return err
	}
	defer sample.Close()
	twin, err := os.Create(filepath.Join(scratch, "twin"))
	if err != nil {
		return err
	}
	defer twin.Close()
	data := bytes.Repeat([]byte{1}, sampleBytes)
	if _, err := sample.WriteAt(data, sampleBytes); err != nil {
		return err
	}
	// A call that fails for lack of space says nothing about what the filesystem supports.
	var full error
	works := func(err error) bool {
		if disk.IsFull(err) {
			full = err
		}
		return err == nil
	}
	fd := int(sample.Fd())
	start, _, err := sparse.NextData(fd, 0, 2*sampleBytes)
	found.SeekHole = err == nil && start > 0
	_, err = unix.Preadv2(fd, [][]byte{data[:1]}, sampleBytes, unix.RWF_NOWAIT)
	found.NoWaitRead = err == nil || errors.Is(err, unix.EAGAIN)
	shared, err := sparse.Reflink(twin, sample)
	found.Reflink = works(err) && shared
	found.Xattrs = works(unix.Fsetxattr(fd, "user.stowage", data[:1], 0))
	found.Allocate = works(unix.Fallocate(fd, 0, 0, sampleBytes))
	const punchHole = unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE
	found.PunchHole = works(unix.Fallocate(fd, punchHole, sampleBytes, sampleBytes))
	return full
}

func (pr prober) probeProjects(dir string, found *probed) (err error) {
	driver := pr.info.quotaDriver()
	id, err := pr.info.Projects.spare(driver)
	if err != nil {
		return err
	}
	if err := makeDir(dir, privateDirMode); err != nil {
		return err
	}
	if err := driver.Tag(dir, id); err != nil {
		return err
	}
	enforced, err := driver.Enforced(dir, id)
	if err == nil && enforced && pr.info.Lustre != nil {
		found.LimitsRoot = lustre.LimitsRoot(dir)
	}
	if err := errors.Join(err, driver.SetLimit(id, quota.Amount{})); err != nil {
		return err
	}
	// On Lustre, a project is useful even without enforcement: it measures the volume's usage, which df then shows.
	found.Enforced, found.Projects = enforced, enforced || pr.info.Lustre != nil
	return nil
}

// opensByHandle reports whether this process can open the file with open_by_handle_at.
func opensByHandle(file *os.File) bool {
	handle, _, err := unix.NameToHandleAt(int(file.Fd()), "", unix.AT_EMPTY_PATH)
	if err != nil {
		return false
	}
	fd, err := unix.OpenByHandleAt(int(file.Fd()), handle, unix.O_PATH|unix.O_CLOEXEC)
	return err == nil && unix.Close(fd) == nil
}

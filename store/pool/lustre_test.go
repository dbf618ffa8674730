package pool

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store/lustre"
	"stowage.dev/stowage/store/quota"
	"stowage.dev/stowage/store/tree"
	"stowage.dev/stowage/test/fakelustre"
)

// These tests run against a stand-in for Lustre.

const testTerm = 150 * time.Millisecond

func lustreOptions(t *testing.T, filesystem *fakelustre.Filesystem, locking string) Options {
	options := Options{Path: filepath.Join(filesystem.Dir, "pool"), mountTable: filesystem.MountTable(t, locking),
		leaseTerm: testTerm}
	must(t, os.MkdirAll(options.Path, 0o755))
	return options
}

func lfs(t *testing.T, args ...string) string {
	t.Helper()
	output, err := exec.Command("lfs", args...).Output()
	must(t, err)
	return string(output)
}

func noneTaken(uint32) bool { return false }

func TestAVolumeOnLustreGetsAProjectAndStripes(t *testing.T) {
	eachType(t, func(t *testing.T, kind Type) {
		filesystem := fakelustre.New(t, t.TempDir(), fakelustre.Site{Enforced: true})
		p := add(t, lustreOptions(t, filesystem, "flock"))
		m := newManifest(kind)
		var err error
		m.ProjectID, err = p.Projects.Claim(kind, noneTaken)
		m.Stripes = lustre.Stripes{Count: 2, SizeBytes: mib}
		must(t, errors.Join(err, p.Volumes.Create(m)))
		put(t, p, m, "old")
		s := takeSnapshot(t, p, m)
		m.SizeBytes *= 2
		must(t, errors.Join(p.Volumes.Resize(m), p.Restore(t.Context(), m, s, nil), p.Volumes.CleanUpRestore(m)))

		want, inodes := quota.Amount{Bytes: m.SizeBytes, Inodes: m.InodeLimit}, int64(2)
		if kind == Block {
			want, inodes = quota.Amount{Bytes: m.SizeBytes + imageSlackBytes}, 3
		}
		// The project has the directory, one file, and a disk's list of bands. The snapshot is not charged to it.
		if project, err := p.Projects.driver.Project(m.ProjectID); err != nil || project.Limit != want ||
			project.Used.Inodes != inodes {
			t.Errorf("project %d is %+v, %v", m.ProjectID, project, err)
		}
		data := filepath.Join(p.dir.volumeDir(m.ID), dataName)
		layout := lfs(t, "getstripe", "-d", data)
		if !strings.HasPrefix(layout, "stripe_count:  2 stripe_size:   1048576") {
			t.Errorf("its layout is %s", layout)
		}
		if used, err := p.Volumes.Usage(m); kind == File && (err != nil || used.Inodes != 2 ||
			p.Volumes.Method(m) != ByQuota ||
			p.Volumes.LustrePath(m) != "/pool/volumes/"+m.ID.String()+"/data") {
			t.Errorf("%+v by %s at %s, %v", used, p.Volumes.Method(m), p.Volumes.LustrePath(m), err)
		}
		must(t, p.Volumes.Remove(m))
		if project, err := p.Projects.driver.Project(m.ProjectID); err != nil || project != (quota.Project{}) {
			t.Errorf("after the purge it is %+v, %v", project, err)
		}
	})
}

func TestNoProjectInUseIsClaimed(t *testing.T) {
	t.Parallel()
	filesystem := fakelustre.New(t, t.TempDir(), fakelustre.Site{Enforced: true})
	theirs := filepath.Join(filesystem.Dir, "theirs")
	must(t, os.Mkdir(theirs, 0o755))
	lfs(t, "project", "-p", "10", "-s", theirs)
	lfs(t, "setquota", "-p", "11", "-B", "1G", filesystem.Dir)
	lfs(t, "setquota", "-p", "14", "-B", "1G", filesystem.Dir)
	p, err := Add(lustreOptions(t, filesystem, "flock"), &ProjectRange{First: 10, Last: 14})
	must(t, err)
	defer p.Close()

	if id, err := p.Projects.Claim(File, func(id uint32) bool { return id == 12 }); id != 13 || err != nil {
		t.Errorf("claimed %d, %v", id, err)
	}
	_, err = p.Projects.Claim(File, func(id uint32) bool { return id >= 12 })
	wantError(t, err, ErrNoProject, "from 10 to 14")
	if project, err := p.Projects.driver.Project(14); err != nil || project.Limit.Bytes != 1<<30 {
		t.Errorf("the probe left another's project as %+v, %v", project, err)
	}
}

func TestTheProbeFindsLustresTraps(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		site    fakelustre.Site
		locking string
		failing string
		method  Method
	}{
		"sound":      {fakelustre.Site{Enforced: true}, "flock", "", ByQuota},
		"unenforced": {fakelustre.Site{}, "flock", "lustre-enforcement", ByMeasure},
		"squashed":   {fakelustre.Site{Enforced: true, SquashProjects: true}, "flock", "lustre-projects", ByMeasure},
		"localflock": {fakelustre.Site{Enforced: true}, "localflock", "lustre-locks", ByQuota},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := add(t, lustreOptions(t, fakelustre.New(t, t.TempDir(), c.site), c.locking))
			failing := ""
			for _, finding := range p.Info().Findings {
				// Xattrs are those of the filesystem under the stand-in.
				if finding.Remedy != "" && !finding.Inconclusive && strings.HasPrefix(finding.Check, "lustre") &&
					finding.Check != "lustre-xattrs" {
					failing += finding.Check
				}
			}
			m := newManifest(File)
			var err error
			if m.ProjectID, err = p.Projects.Claim(File, noneTaken); err != nil || failing != c.failing ||
				p.Volumes.Method(m) != c.method {
				t.Errorf("%+v, method %s, %v", p.Info().Findings, p.Volumes.Method(m), err)
			}
		})
	}
}

func TestFindingsThatTheStandInCannotCause(t *testing.T) {
	t.Parallel()
	p := add(t, lustreOptions(t, fakelustre.New(t, t.TempDir(), fakelustre.Site{}), "flock"))
	for trap, answer := range map[bool]lustre.Answer{false: lustre.No, true: lustre.Yes} {
		p.info.Findings = p.info.findings(probed{
			Projects: true, Enforced: true, Xattrs: !trap, LimitsRoot: answer, RefusesUnknownUsers: answer,
		})
		for check, remedy := range map[string]string{
			"lustre-xattrs": "user_xattr", "lustre-root-quota": "root_prj_enable=0",
			"lustre-identities": "identity_upcall=NONE",
		} {
			if got := finding(t, p, check); strings.Contains(got.Remedy, remedy) != trap {
				t.Errorf("trap %v: %+v", trap, got)
			}
		}
	}
	p.info.Findings = p.info.findings(probed{Projects: true, Enforced: true})
	for _, check := range []string{"lustre-root-quota", "lustre-identities"} {
		if got := finding(t, p, check); !got.Inconclusive || !strings.Contains(got.Remedy, "lctl get_param") {
			t.Errorf("without an experiment: %+v", got)
		}
	}
}

func TestTakeoverNeedsLocksThatBothSidesSee(t *testing.T) {
	t.Parallel()
	for _, locking := range []string{"localflock", "noflock"} {
		filesystem := fakelustre.New(t, t.TempDir(), fakelustre.Site{})
		shared, local := lustreOptions(t, filesystem, "flock"), lustreOptions(t, filesystem, locking)
		first := add(t, shared)
		must(t, first.Close())
		_, err := Add(local, nil)
		wantError(t, err, ErrLocked, "mount it with -o flock")

		// The owner may itself restart with such a mount. Other hosts then can't see its lock, which the test simulates
		// by releasing it.
		first, err = Open(local, first.ID())
		must(t, err)
		must(t, first.guard.unlock())
		_, err = Add(shared, nil)
		wantError(t, err, ErrLocked, "delete "+first.dir.path(ownerName))
		must(t, os.Remove(first.dir.path(ownerName)))

		second := add(t, shared)
		must(t, save(second.dir.record(second.dir.path(), ownerName), owner{Host: "the-second"}))
		must(t, second.guard.unlock())
		_, err = Open(local, first.ID())
		wantError(t, err, ErrLocked, "the-second")
	}
}

func TestStripesNeedLustre(t *testing.T) {
	p, m := add(t, Options{}), newManifest(File)
	m.Stripes.Count = 2
	wantError(t, p.Volumes.Create(m), ErrUnsuitable, "need Lustre")
	requireEmpty(t, p)
}

func TestNothingIsChangedOnceASuccessorHasThePool(t *testing.T) {
	caller := tree.Caller{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())}
	for name, change := range map[string]func(block, files *Opened) error{
		"write":   func(block, _ *Opened) error { _, err := block.Disk.WriteAt([]byte("new"), 0); return err },
		"discard": func(block, _ *Opened) error { return block.Disk.Discard(0, mib) },
		"reserve": func(block, _ *Opened) error { return block.Reservations.Save([]byte("new")) },
		"remove": func(_, files *Opened) error {
			_, err := files.Tree.Remove(caller, files.Tree.Root(), "file", tree.RemoveAny)
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := add(t, lustreOptions(t, fakelustre.New(t, t.TempDir(), fakelustre.Site{}), "flock"))
			var volumes []Manifest
			var opened []*Opened
			for _, kind := range []Type{Block, File} {
				m := create(t, p, kind)
				put(t, p, m, "old")
				o, err := p.Volumes.Acquire(m)
				must(t, err)
				defer o.Release()
				volumes, opened = append(volumes, m), append(opened, o)
			}
			must(t, p.Check())
			// Drop the lock as an eviction does, and call no Check afterwards.
			err := unix.FcntlFlock(p.guard.marker.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK})
			must(t, err)
			add(t, p.options)

			if tried, _ := opened[0].Disk.TryWriteAt([]byte("new"), 0); tried {
				t.Error("a write that must not wait was tried")
			}
			wantError(t, change(opened[0], opened[1]), ErrOffline, "has been lost")
			if block, files := get(t, p, volumes[0]), get(t, p, volumes[1]); block != "old" || files != "old" {
				t.Errorf("they hold %q and %q", block, files)
			}
		})
	}
}

func TestAWriterRenewsALeaseThatHasExpired(t *testing.T) {
	t.Parallel()
	p := add(t, lustreOptions(t, fakelustre.New(t, t.TempDir(), fakelustre.Site{}), "flock"))
	opened, err := p.Volumes.Acquire(create(t, p, Block))
	must(t, err)
	defer opened.Release()
	time.Sleep(testTerm)
	_, err = opened.Disk.WriteAt([]byte("new"), 0)
	must(t, err)
}

func TestAVolumeThatHasLostItsProjectIsCounted(t *testing.T) {
	t.Parallel()
	p := add(t, lustreOptions(t, fakelustre.New(t, t.TempDir(), fakelustre.Site{Enforced: true}), "flock"))
	m := newManifest(File)
	var err error
	m.ProjectID, err = p.Projects.Claim(File, noneTaken)
	must(t, errors.Join(err, p.Volumes.Create(m)))
	lfs(t, "project", "-C", "-d", p.Volumes.DataPath(m)) // As in a copy that rsync has made.

	opened, err := p.Volumes.Acquire(m)
	must(t, err)
	defer opened.Release()
	caller := tree.Caller{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())}
	file, _, err := opened.Tree.Create(caller, opened.Tree.Root(), "file", tree.Creation{Open: tree.Write})
	must(t, err)
	defer file.Close()
	_, _, err = file.Write(caller, make([]byte, m.SizeBytes+1), 0, tree.Unstable)
	if !errors.Is(err, unix.ENOSPC) || p.Volumes.Method(m) != ByMeasure {
		t.Errorf("with the method %s, a write past its size gave %v", p.Volumes.Method(m), err)
	}
}

package tree

import (
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/test/await"
	"stowage.dev/stowage/test/need"
)

// longName makes a path pass PATH_MAX after about 20 levels.
var longName = strings.Repeat("d", 200)

// makeDeepTree creates a chain of directories below name, bypassing the tree. Each level also has two side
// branches, so that a walk has to come back to it. It returns a descriptor of the deepest directory.
func (f *fixture) makeDeepTree(name string, depth int) int {
	ok(f.t, os.Mkdir(f.path(name), 0o755))
	fd, err := openPath(unix.AT_FDCWD, f.path(name))
	ok(f.t, err)
	for range depth {
		for _, name := range []string{"a", "a/leaf", longName, "z", "z/leaf"} {
			ok(f.t, unix.Mkdirat(fd, name, 0o755))
		}
		next, err := openPath(fd, longName)
		ok(f.t, err)
		closeFD(fd)
		fd = next
	}
	return fd
}

// descend looks up each level of a deep tree as an NFS client does, and returns the handles.
func (f *fixture) descend(name string, depth int) []Handle {
	dirs := []Handle{f.handle(name)}
	for i := range depth {
		h, _, err := f.Lookup(root, dirs[i], longName)
		ok(f.t, err)
		dirs = append(dirs, h)
	}
	return dirs
}

// countAllocations measures work without a clock: every system call that takes a name allocates a copy of it.
func countAllocations(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.Mallocs - before.Mallocs
}

func TestWorkGrowsInProportionToDepth(t *testing.T) {
	withEachHandleKind(t, func(t *testing.T, first *fixture) {
		workPerLevel := func(depth int) map[string]uint64 {
			f := newFixture(t, func(o *Options) { o.Capabilities = first.options.Capabilities })
			closeFD(f.makeDeepTree("deep", depth))
			var dirs []Handle
			work := map[string]uint64{}
			measure := func(name string, do func()) { work[name] = countAllocations(do) / uint64(depth) }
			measure("a walk down", func() { dirs = f.descend("deep", depth) })
			measure("a walk up", func() {
				for _, dir := range slices.Backward(dirs) {
					f.attr(dir)
				}
			})
			measure("a snapshot", func() {
				s, err := f.StartSnapshot(need.TempDir(t), CopyOptions{})
				ok(t, err)
				usage, err := s.Finish(t.Context())
				ok(t, err)
				want(t, "copied directories", usage.Inodes, int64(5*depth+2))
			})
			measure("the first call after a restart", func() {
				f.restart()
				f.attr(dirs[depth])
			})
			return work
		}
		shallow, deep := workPerLevel(60), workPerLevel(300)
		for name := range deep {
			if deep[name] > 2*shallow[name] {
				t.Errorf("%s makes %d allocations a level, and %d at a fifth of the depth",
					name, deep[name], shallow[name])
			}
		}
	})
}

func TestADeepDirectoryThatIsMovedOutBecomesStale(t *testing.T) {
	withEachHandleKind(t, func(t *testing.T, f *fixture) {
		const depth = 30
		closeFD(f.makeDeepTree("deep", depth))
		dirs := f.descend("deep", depth)
		ok(t, os.Rename(f.path("deep"), f.path("moved")))
		f.attr(dirs[depth])

		ok(t, os.Rename(f.path("moved"), f.outside()+"/deep"))
		wantErr(t, third(f.Parent(root, dirs[0])), unix.ESTALE)
		wantErr(t, second(f.GetAttr(dirs[1])), unix.ESTALE)
		await.Until(t, "the deepest handle is stale", func() bool {
			return isAny(second(f.GetAttr(dirs[depth])), unix.ESTALE)
		})
	})
}

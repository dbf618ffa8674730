package volumes

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/sys/unix"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/server/events"
	"stowage.dev/stowage/store/inventory"
	"stowage.dev/stowage/store/tree"
	"stowage.dev/stowage/test/await"
)

const (
	mib       = int64(1 << 20)
	client    = "192.0.2.11"
	clientIQN = "iqn.2004-10.com.example:one"
	trashKeep = 72 * time.Hour
)

// appliance is a Manager on real files, with what it needs round it.
type appliance struct {
	*Manager
	t      testing.TB
	ctx    context.Context
	dir    string
	timing timing
	db     *inventory.DB
	log    *events.Log
	table  *access.Table
	ahead  atomic.Int64 // How far its clock is ahead.
	onStep atomic.Pointer[func(place, name string) error]
}

// scratch returns a folder in memory if there is room, since these tests sync thousands of times.
func scratch(t testing.TB) string {
	dir := t.TempDir()
	if inMemory, err := os.MkdirTemp(roomyMemory(), "stowage-test-"); err == nil {
		dir = inMemory
		t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	}
	dir, err := filepath.EvalSymlinks(dir)
	must(t, err)
	return dir
}

func roomyMemory() string {
	var stat unix.Statfs_t
	if unix.Statfs("/dev/shm", &stat) == nil && int64(stat.Bavail)*stat.Frsize > 1<<30 {
		return "/dev/shm"
	}
	return ""
}

func newAppliance(t testing.TB, edits ...func(*appliance)) *appliance {
	a := &appliance{t: t, ctx: events.WithToken(context.Background(), "ops"), dir: scratch(t), timing: timing{
		startup: time.Minute, call: time.Minute, fence: time.Minute, glance: time.Minute,
		hung: time.Minute, checkEvery: time.Hour, tendEvery: time.Hour,
	}}
	for _, edit := range edits {
		edit(a)
	}
	t.Cleanup(a.stop)
	a.boot()
	return a
}

// lively has the background work run all the time.
func lively(a *appliance) {
	a.timing.checkEvery, a.timing.tendEvery = 10*time.Millisecond, 10*time.Millisecond
}

func (a *appliance) boot() {
	a.t.Helper()
	var err error
	a.db, err = inventory.Open(filepath.Join(a.folder("data"), inventory.FileName))
	must(a.t, err)
	a.log, err = events.New(a.db, slog.New(slog.DiscardHandler))
	must(a.t, err)
	a.table = access.NewTable(a.log)
	a.Manager, err = Open(a.ctx, Config{
		Inventory: a.db, Events: a.log, Access: a.table, DataDir: a.folder("data"), DefaultPool: a.folder("default"),
		TrashKeep: trashKeep, Host: "192.0.2.1", ISCSIPort: 3260, NFSPort: 2049, SMBPort: 445,
		timing: new(a.timing),
		now:    func() time.Time { return time.Now().Add(time.Duration(a.ahead.Load())) },
		step: func(place, name string) error {
			if onStep := a.onStep.Load(); onStep != nil {
				return (*onStep)(place, name)
			}
			return nil
		},
	})
	must(a.t, err)
}

func (a *appliance) stop() {
	if a.Manager == nil {
		return
	}
	ctx, cancel := context.WithTimeout(a.ctx, time.Minute)
	defer cancel()
	must(a.t, a.Close(ctx))
	_ = a.log.Close() // Some tests break the inventory.
	must(a.t, a.db.Close())
	a.Manager = nil
}

func (a *appliance) restart() {
	a.stop()
	a.onStep.Store(nil)
	a.boot()
}

// loseInventory restarts as on a fresh machine, whose default pool is taken over.
func (a *appliance) loseInventory() {
	a.stop()
	must(a.t, os.RemoveAll(a.folder("data")))
	a.boot()
}

func (a *appliance) atStep(onStep func(place, name string) error) { a.onStep.Store(&onStep) }

// stall holds every step of this name until release is called, and reports on reached when one has come.
func (a *appliance) stall(place, step string) (reached <-chan struct{}, release func()) {
	came, gate := make(chan struct{}, 1), make(chan struct{})
	a.atStep(func(at, name string) error {
		if at == place && (step == "" || name == step) {
			nudge(came)
			<-gate
		}
		return nil
	})
	release = sync.OnceFunc(func() { close(gate) })
	a.t.Cleanup(release)
	return came, release
}

func (a *appliance) folder(name string) string {
	path := filepath.Join(a.dir, name)
	if _, err := os.Lstat(path); err != nil {
		must(a.t, os.MkdirAll(path, 0o755))
	}
	return path
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// got unwraps a result that must not fail, as in got(a.Volume(ctx, "db"))(t).
func got[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		must(t, err)
		return value
	}
}

func errOf[T any](_ T, err error) error { return err }

// refused requires an error with this code, whose message holds each of words, and returns its field.
func refused(t testing.TB, err error, code api.Code, words ...string) (field string) {
	t.Helper()
	problem, ok := errors.AsType[*api.Error](err)
	if !ok || problem.Code != code || slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(problem.Detail, w) }) {
		t.Fatalf("got %q (%s), want %s with %q", err, api.CodeOf(err), code, words)
	}
	return problem.Field
}

func equal[T any](t testing.TB, have, want T) {
	t.Helper()
	if diff := cmp.Diff(want, have, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("-want +have:\n%s", diff)
	}
}

func request(name string, kind api.VolumeType) api.CreateVolume {
	return api.CreateVolume{Name: name, Type: kind, SizeBytes: 2 * mib, Grants: []api.Grant{{Who: client}}}
}

// create returns the volume once it is ready.
func (a *appliance) create(request api.CreateVolume) api.Volume {
	a.t.Helper()
	v := a.await(got(a.CreateVolume(a.ctx, request))(a.t).ID)
	if v.State != api.StateReady {
		a.t.Fatalf("volume %s is %s: %s", v.Name, v.State, v.Problem)
	}
	return v
}

// await returns a volume once no copy runs, and it has been published.
func (a *appliance) await(ref string) api.Volume {
	a.t.Helper()
	a.awaitCopies()
	return got(a.Volume(a.ctx, ref))(a.t)
}

func (a *appliance) awaitCopies() {
	a.t.Helper()
	await.Until(a.t, "the copies have ended", func() bool {
		sites := a.allSites()
		a.mu.RLock()
		defer a.mu.RUnlock()
		return !slices.ContainsFunc(sites, func(s *site) bool { return s.copies > 0 })
	})
}

func (a *appliance) snapshot(volume, name string) api.Snapshot {
	a.t.Helper()
	id := got(a.CreateSnapshot(a.ctx, api.CreateSnapshot{Volume: volume, Name: name}))(a.t).ID
	a.awaitCopies()
	snap := got(a.Snapshot(a.ctx, id))(a.t)
	if snap.State != api.StateReady {
		a.t.Fatalf("snapshot %s is %s: %s", name, snap.State, snap.Problem)
	}
	return snap
}

func (a *appliance) addPool(name string) api.Pool {
	a.t.Helper()
	return got(a.AddPool(a.ctx, api.AddPool{Name: name, Path: a.folder(name)}))(a.t)
}

func (a *appliance) register(node, iqn string, addresses ...string) {
	a.t.Helper()
	got(a.RegisterNode(a.ctx, node, api.RegisterNode{IQN: iqn, Addresses: addresses}))(a.t)
}

func (a *appliance) names(filter api.VolumeFilter) []string {
	a.t.Helper()
	var names []string
	for {
		page := got(a.Volumes(a.ctx, filter))(a.t)
		for _, v := range page.Items {
			names = append(names, v.Name)
		}
		if filter.Cursor = page.NextCursor; filter.Cursor == "" {
			return names
		}
	}
}

func (a *appliance) eventsOf(kind string) []api.Event {
	a.t.Helper()
	page := got(a.Events(a.ctx, api.EventFilter{Paging: api.Paging{Limit: api.MaxPageSize}}))(a.t)
	return slices.DeleteFunc(page.Items, func(e api.Event) bool { return e.Kind != kind })
}

func (a *appliance) awaitEvent(kind, words string) {
	a.t.Helper()
	await.Until(a.t, "there is an event "+kind+" with "+words, func() bool {
		return slices.ContainsFunc(a.eventsOf(kind), func(e api.Event) bool { return strings.Contains(e.Message, words) })
	})
}

func (a *appliance) needsAttention(words string) bool {
	return slices.ContainsFunc(a.Attention(), func(c Concern) bool { return strings.Contains(c.Message, words) })
}

// attachAs connects as a gateway would.
func (a *appliance) attachAs(name, address, iqn string) (*access.Attachment, error) {
	published := a.table.ByName(name)
	if published == nil {
		return nil, access.ErrWithdrawn
	}
	return published.Attach(access.Client{
		Protocol: published.Export().Protocols[0], Address: netip.AddrPortFrom(netip.MustParseAddr(address), 700), Name: iqn,
	}, func(error) {})
}

func (a *appliance) attach(name string) *access.Attachment {
	a.t.Helper()
	return got(a.attachAs(name, client, clientIQN))(a.t)
}

func (a *appliance) admits(name, address, iqn string) bool {
	attachment, err := a.attachAs(name, address, iqn)
	if err == nil {
		attachment.Detach()
	}
	return err == nil
}

// storeText writes text to the start of a disk, or to a folder's one file, and makes it stable.
func storeText(data access.Data, text string) error {
	if data.Disk != nil {
		if _, err := data.Disk.WriteAt([]byte(text), 0); err != nil {
			return err
		}
		return data.Disk.Flush()
	}
	file, _, err := data.Tree.Create(tree.Caller{}, data.Tree.Root(), "file", tree.Creation{Open: tree.Write})
	if err != nil {
		return err
	}
	defer file.Close()
	if _, _, err := file.Write(tree.Caller{}, []byte(text), 0, tree.Unstable); err != nil {
		return err
	}
	_, err = data.Tree.Commit(file.Handle())
	return err
}

func (a *appliance) put(name, text string) {
	a.t.Helper()
	attachment := a.attach(name)
	defer attachment.Detach()
	must(a.t, storeText(attachment.Data, text))
}

// text returns the first line's worth of what put wrote, from the path that the gateways are given.
func (a *appliance) text(name string) string {
	a.t.Helper()
	export := a.table.ByName(name).Export()
	path := export.Path
	if !export.Serves(access.ISCSI) {
		path = filepath.Join(path, "file")
	}
	file, err := os.Open(path)
	if errors.Is(err, os.ErrNotExist) {
		return ""
	}
	must(a.t, err)
	defer file.Close()
	return string(bytes.TrimRight(got(io.ReadAll(io.LimitReader(file, 80)))(a.t), "\x00"))
}

func eachType(t *testing.T, test func(t *testing.T, kind api.VolumeType)) {
	t.Parallel()
	for _, kind := range []api.VolumeType{api.TypeBlock, api.TypeFile} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			test(t, kind)
		})
	}
}

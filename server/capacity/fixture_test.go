package capacity

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store"
)

const mib = int64(1 << 20)

// model is a filesystem without reflinks that exists only as figures, and its Ledger. It has 1,000 MiB and 100,000
// inodes, so the margin is about 50 MiB and 5,000 inodes.
type model struct {
	*Ledger
	t testing.TB

	mu         sync.Mutex // Guards the rest.
	total      Amount
	overcommit float64
	perInode   int64
	foreign    Amount        // Other programs' files, and deleted data that is not free yet.
	freeDelay  time.Duration // How long deleted data takes to come free.
	items      map[store.ID]Item
	refreshes  int
	evicted    []string
	raised     []string
}

// simulate runs a test under a clock that jumps ahead whenever everything waits.
func simulate(t *testing.T, test func(t *testing.T, m *model)) {
	synctest.Test(t, func(t *testing.T) { test(t, newModel(t)) })
}

func newModel(t testing.TB) *model {
	m := &model{t: t, total: Amount{1000 * mib, 100_000}, overcommit: 1, items: map[store.ID]Item{}}
	m.Ledger = New(t.Context(), Config{Pool: "fast", Storage: m, OnAlert: func(alert Alert) {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.raised = append(m.raised, alert.Kind+": "+alert.Message)
	}})
	return m
}

// idOf makes an ID of a short name.
func idOf(name string) (id store.ID) {
	copy(id[:], name)
	return id
}

func (m *model) Filesystem() (Filesystem, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	used := m.foreign
	for _, item := range m.items {
		used = used.plus(item.Used).plus(Amount{Bytes: item.Used.Inodes * m.perInode})
	}
	free := m.total.minus(used)
	return Filesystem{
		TotalBytes: m.total.Bytes, UsedBytes: used.Bytes, FreeBytes: free.Bytes,
		TotalInodes: m.total.Inodes, FreeInodes: free.Inodes, BytesPerInode: m.perInode,
	}, nil
}

func (m *model) Overcommit() float64 { return m.overcommit }

func (m *model) RefreshUsage(context.Context) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.refreshes++
	for _, item := range m.items {
		m.Put(item)
	}
}

func (m *model) Path(store.ID) (string, error) { return "", errors.ErrUnsupported }

func (m *model) Evict(_ context.Context, id store.ID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	item := m.items[id]
	item.Kind = Removing
	m.Put(item)
	delete(m.items, id)
	m.Remove(id)
	m.evicted = append(m.evicted, item.Name)
	if m.freeDelay > 0 {
		m.foreign = m.foreign.plus(item.Used)
		time.AfterFunc(m.freeDelay, func() { m.addForeign(Amount{}.minus(item.Used)) })
	}
}

func (m *model) addForeign(amount Amount) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.foreign = m.foreign.plus(amount)
}

// edit changes an item on the filesystem. The Ledger learns of that at its next refresh.
func (m *model) edit(name string, change func(*Item)) Item {
	m.mu.Lock()
	defer m.mu.Unlock()
	item := m.items[idOf(name)]
	item.ID, item.Name = idOf(name), name
	change(&item)
	m.items[item.ID] = item
	return item
}

func (m *model) use(name string, used Amount) { m.edit(name, func(item *Item) { item.Used = used }) }

// provision creates, grows or undeletes a volume.
func (m *model) provision(name string, limit Amount, minInodes int64) (granted Amount, err error) {
	r, err := m.Reserve(m.t.Context(), Request{Subject: name, Volume: idOf(name), Limit: limit, MinInodes: minInodes})
	if err != nil {
		return Amount{}, err
	}
	defer r.Release()
	m.Put(m.edit(name, func(item *Item) { item.Kind, item.Limit = Volume, r.Limit() }))
	return r.Limit(), nil
}

func (m *model) tryDisk(name string, sizeMiB int64) error {
	_, err := m.provision(name, Amount{Bytes: sizeMiB * mib}, 0)
	return err
}

func (m *model) disk(name string, sizeMiB, usedMiB int64) {
	m.t.Helper()
	must(m.t, m.tryDisk(name, sizeMiB))
	m.use(name, Amount{Bytes: usedMiB * mib})
}

func (m *model) delete(name string) {
	time.Sleep(time.Second)
	m.Put(m.edit(name, func(item *Item) { item.Kind, item.DeletedAt = Trashed, time.Now() }))
}

func copyOf(sizeMiB int64) Request {
	return Request{Subject: "copy", Copy: Amount{Bytes: sizeMiB * mib}}
}

func (m *model) requireEvicted(names ...string) {
	m.t.Helper()
	m.mu.Lock()
	defer m.mu.Unlock()
	if !slices.Equal(m.evicted, names) {
		m.t.Fatalf("%q were evicted, want %q", m.evicted, names)
	}
}

// requireAlerts does a pass, and requires one new alert that begins with each of the texts.
func (m *model) requireAlerts(texts ...string) {
	m.t.Helper()
	m.Maintain(m.t.Context())
	if !slices.EqualFunc(m.raised, texts, strings.HasPrefix) {
		m.t.Fatalf("got the alerts %q, want %q", m.raised, texts)
	}
	m.raised = nil
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refused(t testing.TB, err error, words string) {
	t.Helper()
	if api.CodeOf(err) != api.CodeNoSpace || !strings.Contains(err.Error(), words) {
		t.Fatalf("got %v, want a refusal with %q", err, words)
	}
}

package nfs4

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"testing"

	nfs "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"
	"pgregory.net/rapid"

	"stowage.dev/stowage/test/nfsclient"
)

func init() {
	// Flags on the command line still win.
	_ = errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "15"), flag.Set("rapid.steps", "60"),
		flag.Set("rapid.nofailfile", "true"))
}

const (
	modelHosts = 3
	modelBytes = 12 // Of a file, that can be locked.
)

// model runs random requests of several hosts on one directory, and knows what each must answer.
type model struct {
	*fixture
	dir     nfsclient.Handle
	clients [modelHosts]*client4
	names   map[string]*modelFile
	opens   []*modelOpen
}

type modelFile struct{ data []byte }

// modelOpen is one host's open of one file, with the locks of its one owner.
type modelOpen struct {
	nfsclient.File
	host         int
	file         *modelFile
	access, deny uint32
	lock         nfsclient.File
	locked       [modelBytes]nfs.NfsLockType4
}

func TestRandomRequestsMatchAModel(t *testing.T) {
	f := parallel(t)
	runs := 0
	rapid.Check(t, func(t *rapid.T) {
		m := &model{fixture: f, names: map[string]*modelFile{}}
		f.advance(2 * courtesy)
		for i := range m.clients {
			m.clients[i] = f.mount(byte(i + 1))
			defer m.clients[i].Disconnect()
		}
		runs++
		m.dir = must(m.clients[0].Mkdir(m.clients[0].root, fmt.Sprint(runs)))
		t.Repeat(map[string]func(*rapid.T){
			"open": m.open, "close": m.close, "write": m.write, "read": m.read, "lock": m.lock, "lock again": m.lock,
			"unlock": m.unlock, "rename": m.rename, "": m.check,
		})
	})
}

var modelName = rapid.SampledFrom([]string{"a", "b"})

func expect(t *rapid.T, err error, fails bool, with nfs.Nfsstat4) bool {
	if fails && !errors.Is(err, nfsclient.Status(with)) || !fails && err != nil {
		t.Fatalf("got %v; should it fail with %v? %v", err, nfsclient.Status(with), fails)
	}
	return !fails
}

func (m *model) pick(t *rapid.T) (*modelOpen, *client4) {
	if len(m.opens) == 0 {
		m.openAs(t, 0, "a", nfsclient.Both, 0)
	}
	open := m.opens[rapid.IntRange(0, len(m.opens)-1).Draw(t, "open")]
	return open, m.clients[open.host]
}

func (m *model) open(t *rapid.T) {
	access := rapid.SampledFrom([]uint32{3, 3, 1, 2}).Draw(t, "access")
	deny := rapid.SampledFrom([]uint32{0, 0, 0, 0, 0, 1, 2}).Draw(t, "deny")
	m.openAs(t, rapid.IntRange(0, modelHosts-1).Draw(t, "host"), modelName.Draw(t, "name"), access, deny)
}

func (m *model) openAs(t *rapid.T, host int, name string, access, deny uint32) {
	if m.names[name] == nil {
		m.names[name] = &modelFile{}
	}
	file := m.names[name]
	opened, err := m.clients[host].Open(m.dir, nfsclient.Opening{
		Name: name, Access: access, Deny: deny, Create: &nfs.Createhow4_UNCHECKED4{},
	})
	conflict := slices.ContainsFunc(m.opens, func(o *modelOpen) bool {
		return o.file == file &&
			o.deny&access|o.access&deny != 0
	})
	if !expect(t, err, conflict, nfs.NFS4ERR_SHARE_DENIED) {
		return
	}
	i := slices.IndexFunc(m.opens, func(o *modelOpen) bool { return o.file == file && o.host == host })
	if i < 0 {
		i, m.opens = len(m.opens), append(m.opens, &modelOpen{host: host, file: file})
	}
	open := m.opens[i]
	open.File, open.access, open.deny = opened, open.access|access, open.deny|deny
}

func (m *model) close(t *rapid.T) {
	open, c := m.pick(t)
	expect(t, c.Close(open.File), false, 0)
	m.opens = slices.DeleteFunc(m.opens, func(o *modelOpen) bool { return o == open })
}

func (m *model) write(t *rapid.T) {
	open, c := m.pick(t)
	offset, data := rapid.IntRange(0, 9000).Draw(t, "offset"), rapid.SliceOfN(rapid.Byte(), 1, 20).Draw(t, "data")
	if expect(t, only(c.Write(open.File, uint64(offset), data, nfs.UNSTABLE4)), open.access&nfsclient.Write == 0,
		nfs.NFS4ERR_OPENMODE) {
		file := open.file
		file.data = append(file.data, make([]byte, max(0, offset+len(data)-len(file.data)))...)
		copy(file.data[offset:], data)
	}
}

func (m *model) read(t *rapid.T) {
	open, c := m.pick(t)
	if open.access&nfsclient.Read == 0 {
		return
	}
	offset, count := rapid.IntRange(0, 9000).Draw(t, "offset"), rapid.IntRange(0, 9000).Draw(t, "count")
	read, size := must(c.Read(open.File, uint64(offset), uint32(count))), len(open.file.data)
	if want := open.file.data[min(offset, size):min(offset+count, size)]; !bytes.Equal(read.Data, want) ||
		read.Eof != (offset+count >= size) {
		t.Fatalf("read %x, eof %v; want %x of %d bytes", read.Data, read.Eof, want, size)
	}
}

func drawRange(t *rapid.T) (from, to int) {
	from = rapid.IntRange(0, modelBytes-1).Draw(t, "from")
	return from, rapid.IntRange(from+1, modelBytes).Draw(t, "to")
}

func (m *model) lock(t *rapid.T) {
	open, c := m.pick(t)
	kind := rapid.SampledFrom([]nfs.NfsLockType4{nfs.READ_LT, nfs.WRITE_LT}).Draw(t, "kind")
	from, to := drawRange(t)
	lock, err := c.Lock(open.File, nfsclient.Locking{
		Owner: "p", Type: kind, Offset: uint64(from), Length: uint64(to - from),
	})
	if open.access&uint32(kind) == 0 {
		expect(t, err, true, nfs.NFS4ERR_OPENMODE)
		return
	}
	conflict := slices.ContainsFunc(m.opens, func(o *modelOpen) bool {
		strongest := slices.Max(o.locked[from:to])
		return o != open && o.file == open.file && strongest != 0 && max(strongest, kind) == nfs.WRITE_LT
	})
	if expect(t, err, conflict, nfs.NFS4ERR_DENIED) {
		open.lock = lock
		copy(open.locked[from:], slices.Repeat([]nfs.NfsLockType4{kind}, to-from))
	}
}

func (m *model) unlock(t *rapid.T) {
	if open, c := m.pick(t); open.lock.Handle != nil {
		from, to := drawRange(t)
		open.lock = must(c.Unlock(open.lock, uint64(from), uint64(to-from)))
		clear(open.locked[from:to])
	}
}

func (m *model) rename(t *rapid.T) {
	from, to := modelName.Draw(t, "from"), modelName.Draw(t, "to")
	if file := m.names[from]; expect(t, m.clients[0].Rename(m.dir, from, m.dir, to), file == nil, nfs.NFS4ERR_NOENT) {
		delete(m.names, from)
		m.names[to] = file
	}
}

// check compares the names, and what the server counts against its limits.
func (m *model) check(t *rapid.T) {
	names := must(m.clients[1].List(m.dir))
	if slices.Sort(names); !slices.Equal(names, slices.Sorted(maps.Keys(m.names))) {
		t.Fatalf("the directory holds %v", names)
	}
	want := usage{clientCount: modelHosts, sessionCount: modelHosts, stateCount: len(m.opens)}
	for _, open := range m.opens {
		if open.lock.Handle != nil {
			want[stateCount]++
		}
		for i, kind := range open.locked {
			if kind != 0 && (i == 0 || open.locked[i-1] != kind) {
				want[rangeCount]++
			}
		}
	}
	if got := m.used(); got != want {
		t.Fatalf("the server counts %v, want %v", got, want)
	}
}

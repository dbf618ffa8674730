package nfs4

import (
	"testing"

	nfs "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/test/nfsclient"
)

func TestDelayedRequestsLeaveSlotsForOtherVolumes(t *testing.T) {
	f := parallel(t)
	f.AddTree("other")
	c := f.mount(1)
	file, neighbour := c.create("file"), must(c.Create(must(c.Lookup(nil, "other")), "file"))
	must(c.Write(file, 0, []byte("data"), nfs.FILE_SYNC4))
	f.server.mu.Lock()
	session := f.server.sessions[c.Session]
	session.slots = append(session.slots[:1], make([]slot, 7)...)
	f.server.mu.Unlock()

	f.data.Throttle(10)
	const half = 4
	results := make(chan error, half)
	for slotID := range uint32(half) {
		var op nfsclient.Op = &nfs.NfsArgop4_OP_READ{Opread: nfs.Read4args{Stateid: file.State, Count: 4}}
		if slotID%2 == 0 {
			op = &nfs.NfsArgop4_OP_WRITE{Opwrite: nfs.Write4args{Stateid: file.State, Data: []byte("data")}}
		}
		sequence := &nfs.NfsArgop4_OP_SEQUENCE{
			Opsequence: nfs.Sequence4args{SaSessionid: c.Session, SaSequenceid: 1, SaSlotid: slotID + 1},
		}
		connection := f.dial(1, "node")
		go func() { results <- only(connection.Compound(sequence, file.Handle.Put(), op)) }()
	}
	f.eventually("half of the slots are delayed", func() bool { return session.delayed.Load() == half })
	f.want(nfs.NFS4ERR_DELAY, only(c.Read(file, 0, 4)))
	must(c.Write(neighbour, 0, []byte("at once"), nfs.FILE_SYNC4))
	equal(f, "answered requests", len(results), 0)

	f.data.Unthrottle()
	for range half {
		f.ok(<-results)
	}
	equal(f, "delayed requests", session.delayed.Load(), 0)
}

func TestADelayedReadDoesNotDelayAFence(t *testing.T) {
	f := parallel(t)
	c := f.mount(1)
	file := c.create("file")
	limiter := f.data.Throttle(10)
	before, _ := limiter.Delayed()
	result := make(chan error, 1)
	go func() { result <- only(c.Read(file, 0, 4)) }()
	f.eventually("the read is delayed", func() bool {
		now, _ := limiter.Delayed()
		return now > before
	})
	f.data.Change(func(e *access.Export) { e.Grants = nil })
	f.data.Unthrottle()
	f.want(nfs.NFS4ERR_ACCESS, <-result)
}

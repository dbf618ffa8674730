package nfs3

import (
	"sync"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/gateway/rpc"
	"stowage.dev/stowage/store/tree"
)

// request is one call on its way through the server.
type request struct {
	arguments
	server *Server
	proc   *procedure
	call   *rpc.Call
	in     *rpc.Reader
	out    *rpc.Writer
	raw    []byte // The arguments as they came.
	start  access.Moment
	volume *access.Volume

	// Set once the call has been admitted.
	tree             *tree.Tree
	caller           tree.Caller
	readOnly         bool
	transferredBytes int // Read or written.
}

var requests = sync.Pool{New: func() any { return new(request) }}

// nfsService serves a program whose calls all begin with a file handle.
type nfsService struct {
	*Server
	procedures []procedure
}

func (*nfsService) Closed(*rpc.Conn) {}

// Serve makes the checks that need no I/O, so that neither a malformed call nor a client without a grant takes a
// worker.
func (s *nfsService) Serve(call *rpc.Call) {
	switch {
	case call.Proc == procNull:
		return
	case call.Proc >= uint32(len(s.procedures)):
		call.Reject(rpc.ProcUnavail)
		return
	}
	r := requests.Get().(*request)
	r.server, r.proc, r.call, r.in, r.out = s.Server, &s.procedures[call.Proc], call, &call.Args, &call.Reply
	r.raw, r.start = call.Args.Rest(), access.Now()
	r.file, r.fileToken = r.readHandle()
	r.proc.args(r)

	if r.in.Err() != nil {
		call.Reject(rpc.GarbageArgs)
	} else if stat := r.locate(); stat != nfsOK {
		r.fail(stat)
	} else if !r.throttle() {
		r.fail(errJukebox)
	} else {
		work := rpc.Work{Volume: r.file.Volume(), RarelyBlocks: r.proc.rarelyBlocks}
		switch call.Proc {
		case procRead, procReaddir, procReaddirplus:
			work.ReplyBytes = r.count
		case procWrite:
			work.RarelyBlocks = r.stable == tree.Unstable
		}
		if _, ready := s.users.CachedCaller(claimedCaller(call)); !ready {
			work.RarelyBlocks = false
		}
		call.Defer(work, r)
		return
	}
	r.free()
}

func (r *request) locate() status {
	if r.fault != nfsOK {
		return r.fault
	}
	if r.volume = r.server.table.ByID(r.file.Volume()); r.volume == nil {
		return errStale
	}
	export, client := r.volume.Export(), clientOf(r.call)
	err := export.AdmitHandle(client, r.file, r.fileToken)
	if err == nil && r.other.IsRoot() {
		err = export.AdmitHandle(client, r.other, r.otherToken)
	}
	if err != nil {
		return r.server.refuse(r.call, r.volume, err)
	}
	return nfsOK
}

// handleBytes returns the wire form of a handle of the request's volume.
func (r *request) handleBytes(handle *tree.Handle) []byte {
	return r.volume.Export().HandleBytes(clientOf(r.call), handle)
}

// Refuse answers for a volume that hangs.
func (r *request) Refuse(*rpc.Call) {
	r.fail(errJukebox)
	r.free()
}

// Run carries the call out, inside the fence.
func (r *request) Run(call *rpc.Call) {
	defer r.free()
	caller, ready := r.server.users.Caller(claimedCaller(call)) // Before the fence, which must not wait for this.
	if !ready {
		r.fail(errJukebox)
		return
	}
	attachment, pass, err := r.server.enter(call, r.volume)
	if err != nil {
		r.fail(r.server.refuse(call, r.volume, err))
		return
	}
	defer pass.Leave()
	r.tree, r.caller, r.readOnly = attachment.Tree, squash(caller, pass), pass.ReadOnly

	if r.proc.changes {
		cache := &r.server.changes
		if call.Proc == procWrite {
			cache = &r.server.writes
		}
		entry, replayed := cache.begin(keyOf(call, r.raw), r.out)
		if replayed {
			return
		}
		defer func() { cache.end(entry, call.Results()) }()
	}
	stat := r.perform()
	attachment.Count(meterOf(call.Proc), r.transferredBytes, r.start, stat == errIO)
}

func claimedCaller(call *rpc.Call) tree.Caller {
	return tree.Caller{UID: call.Cred.UID, GID: call.Cred.GID, Groups: call.Cred.Groups()}
}

func squash(caller tree.Caller, pass *access.Pass) tree.Caller {
	if pass.RootSquash {
		return caller.Squashed()
	}
	return caller
}

func (r *request) perform() status {
	position := r.out.Len()
	r.out.Uint32(uint32(nfsOK))
	var err error
	switch {
	case r.proc.changes && r.readOnly:
		err = errROFS
	case r.proc.native != nil:
		err = r.proc.native(r)
	default:
		err = r.server.goNFS.serve(r)
	}
	stat := statusOf(err, r.inDirectory)
	if stat != nfsOK {
		r.out.Truncate(position)
		r.fail(stat)
	}
	return stat
}

func (r *request) fail(stat status) {
	r.out.Uint32(uint32(stat))
	for range r.proc.failure {
		r.out.Bool(false)
	}
}

func (r *request) free() {
	*r = request{}
	requests.Put(r)
}

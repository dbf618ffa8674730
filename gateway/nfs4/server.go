// Package nfs4 serves file volumes over NFS versions 4.1 and 4.2 (RFC 8881, 7862 and 8276).
//
// It owns the protocol and its state: clients, sessions, opens, locks, leases and the grace period. The rules
// of files are in store/tree, and grants in gateway/access. It supports no delegations, pNFS or Kerberos.
//
// A request is a [compound], which runs on its connection's reader until an operation may block, and from
// there on a worker. Each operation on a volume passes that volume's fence. The operations come in families, such as
// [openOps] and [ioOps], whose files are named op_*.go. What outlives a request belongs to the [Server].
package nfs4

import (
	"cmp"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/gateway/idmap"
	"stowage.dev/stowage/gateway/rpc"
	"stowage.dev/stowage/store/tree"
)

const defaultLease = 30 * time.Second

// Config sets up a [Server].
type Config struct {
	Table    *access.Table
	StateDir string          // For the server's identity and its client records. It is created if missing.
	Lease    time.Duration   // Rounded up to whole seconds. Zero means 30 s.
	Users    *idmap.Resolver // May be nil.
	Log      *slog.Logger
	OnFault  func(error) // Optional. It is told when StateDir could not be written.
}

// Server is the [rpc.Program] of NFS version 4.
type Server struct {
	table      *access.Table
	users      *idmap.Resolver
	records    *recordWriter
	identity   identity
	lease      time.Duration
	log        *slog.Logger
	onFault    func(error)
	stop       chan struct{}
	background sync.WaitGroup // Mounts and claims that are being closed.
	compounds  sync.Pool

	// Guards the rest, and what changes in clients, mounts and state. Do no I/O under it.
	mu                     sync.Mutex
	closed                 bool
	now                    time.Duration // Advanced by runClock.
	quota                  quota
	clients                map[uint64]*client
	confirmed, unconfirmed map[clientKey]*client
	sessions               map[sessionID]*session
	files                  map[tree.Handle]*file
	waiters                map[tree.Handle][]waiter
	waiterCount            int
	grace                  grace
}

// New starts a server, in its grace period if clients held state when it last ran. Publish the volumes before it takes
// calls: a client that presents a handle of an unpublished volume is told that it is stale.
func New(config Config) (*Server, error) {
	s, err := newServer(config)
	if err != nil {
		return nil, fmt.Errorf("NFS state: %w", err)
	}
	go s.runClock()
	return s, nil
}

// newServer returns a server whose clock does not advance until runClock is started.
func newServer(config Config) (*Server, error) {
	dir := stateDir(config.StateDir)
	identity, err := dir.identity()
	if err != nil {
		return nil, err
	}
	records, err := dir.records(config.Log)
	if err != nil {
		return nil, err
	}
	s := &Server{
		table: config.Table, users: config.Users, identity: identity, log: config.Log, onFault: config.OnFault,
		lease: (cmp.Or(config.Lease, defaultLease) + time.Second - 1).Truncate(time.Second),
		stop:  make(chan struct{}), quota: newQuota(), grace: newGrace(records),
		clients: map[uint64]*client{}, confirmed: map[clientKey]*client{}, unconfirmed: map[clientKey]*client{},
		sessions: map[sessionID]*session{}, files: map[tree.Handle]*file{}, waiters: map[tree.Handle][]waiter{},
	}
	s.compounds.New = func() any { return s.newCompound() }
	s.records = &recordWriter{
		dir: dir, timeout: recordTimeout, fault: s.fault, slots: make(chan struct{}, maxRecordWrites),
	}
	if len(records) > 0 {
		s.log.Info("waiting for NFS clients to reclaim their locks", "clients", len(s.grace.claims), "volumes",
			len(s.grace.awaited))
	}
	return s, nil
}

// Close closes all files and detaches from all volumes. The client records stay, for the next start. Stop the RPC
// server first. Do not unpublish volumes before Close, because that would revoke their clients' state.
func (s *Server) Close() error {
	s.mu.Lock()
	if !s.closed {
		s.closed = true
		close(s.stop)
	}
	for _, c := range s.clients {
		s.dropClientLocked(c)
	}
	s.mu.Unlock()
	s.background.Wait()
	return nil
}

// Serve implements [rpc.Program].
func (s *Server) Serve(call *rpc.Call) {
	switch call.Proc {
	case procNull:
	case procCompound:
		s.serveCompound(call)
	default:
		call.Reject(rpc.ProcUnavail)
	}
}

func (s *Server) fault(what string, err error) {
	s.log.Error(what, "error", err)
	if s.onFault != nil {
		s.onFault(fmt.Errorf("%s: %w", what, err))
	}
}

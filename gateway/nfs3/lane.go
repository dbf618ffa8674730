package nfs3

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"

	nfs "github.com/willscott/go-nfs"

	"stowage.dev/stowage/gateway/rpc"
)

const (
	maxIdleLanes = 16
	lastFragment = 1 << 31
)

// go-nfs prints each failure, names included, to standard error. Ours reach the client and the meters.
func init() { nfs.Log.SetLevel(nfs.PanicLevel) }

// lanes lends each call a go-nfs server of its own, since the library tells its Handler nothing of the
// caller. Only workers borrow lanes, which bounds their number.
type lanes struct {
	mu     sync.Mutex
	idle   []*lane
	closed bool
}

// lane is one go-nfs server on a pipe in memory. It serves one call at a time.
type lane struct {
	pipe  net.Conn
	view  view
	call  rpc.Writer
	reply []byte
}

// serve has go-nfs carry out a call, and writes its results.
func (p *lanes) serve(r *request) error {
	l := p.borrow()
	l.view = view{request: r, known: l.view.known[:0]}
	results, err := l.exchange(r)
	if err != nil {
		_ = l.pipe.Close() // A pipe's Close can't fail.
		return fmt.Errorf("%w: %w", errServerFault, err)
	}
	defer p.giveBack(l)
	// The library's status is a guess: it reads ENOSPC as EACCES, and EIO as ENOENT.
	if stat := status(results.Uint32()); stat != nfsOK {
		return cmp.Or(l.view.failure, error(stat))
	}
	return l.copyResults(r, &results)
}

func (p *lanes) borrow() *lane {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		l := p.idle[last]
		p.idle = p.idle[:last]
		return l
	}
	ours, theirs := net.Pipe()
	l := &lane{pipe: ours}
	// The ID is the library's write verifier, which no call that it serves here returns.
	server := &nfs.Server{Handler: handler{&l.view}}
	_ = server.Serve(&oneConn{theirs}) // It returns at once, and serves the pipe until that is closed.
	return l
}

func (p *lanes) giveBack(l *lane) {
	l.view.request = nil
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || len(p.idle) == maxIdleLanes {
		_ = l.pipe.Close()
		return
	}
	p.idle = append(p.idle, l)
}

func (p *lanes) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.idle {
		_ = l.pipe.Close()
	}
	p.idle, p.closed = nil, true
}

func (l *lane) exchange(r *request) (rpc.Reader, error) {
	w := &l.call
	w.Truncate(0)
	markAt := w.Hole()
	rpc.WriteCall(w, r.call.XID, r.call.Procedure, &rpc.Cred{})
	w.Fixed(r.raw[:len(r.raw)-len(r.in.Rest())]) // Only what has been checked.
	w.SetUint32(markAt, lastFragment|uint32(w.Len()-4))
	if _, err := l.pipe.Write(w.Bytes()); err != nil {
		return rpc.Reader{}, err
	}
	var mark [4]byte
	if _, err := io.ReadFull(l.pipe, mark[:]); err != nil {
		return rpc.Reader{}, err
	}
	size := int(binary.BigEndian.Uint32(mark[:]) &^ lastFragment)
	l.reply = slices.Grow(l.reply[:0], size)[:size]
	if _, err := io.ReadFull(l.pipe, l.reply); err != nil {
		return rpc.Reader{}, err
	}
	_, results, err := rpc.ReadReply(l.reply)
	return results, err
}

// copyResults passes the library's results on with the attributes as the tree gave them. The library's
// own lack the ctime, the atime and the space used, by which clients notice changes and holes.
func (l *lane) copyResults(r *request, results *rpc.Reader) error {
	for _, part := range r.proc.results {
		if part == wccData {
			if results.Bool() {
				results.Fixed(wccAttrBytes)
			}
			r.out.Bool(false) // See writeWcc.
		}
		if part != fattr3 && part != nfsFH3 {
			present := results.Bool()
			if r.out.Bool(present); !present {
				continue
			}
		}
		if part == nfsFH3 || part == postOpFH3 {
			handle := results.Opaque(rpc.MaxRecordBytes)
			if len(handle) == 0 { // ToHandle has no way to fail.
				return cmp.Or(l.view.failure, error(errServerFault))
			}
			r.out.Opaque(handle)
			continue
		}
		theirs := results.Fixed(fattrBytes)
		if theirs == nil {
			return errServerFault
		}
		attr := l.view.attrOf(binary.BigEndian.Uint64(theirs[fattrFileIDStart:]))
		if attr == nil {
			return errServerFault
		}
		r.writeFattr(attr)
	}
	r.out.Fixed(results.Rest())
	return nil
}

// oneConn is a listener with one connection.
type oneConn struct{ conn net.Conn }

func (l *oneConn) Accept() (net.Conn, error) {
	conn := l.conn
	if l.conn = nil; conn == nil {
		return nil, net.ErrClosed
	}
	return conn, nil
}

func (*oneConn) Close() error   { return nil }
func (*oneConn) Addr() net.Addr { return &net.UnixAddr{Net: "pipe"} }

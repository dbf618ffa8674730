// Package nfs3client is a small NFSv3 client for tests. It caches nothing and retries nothing: each method
// is one call as root, and what it returns is what the server said.
package nfs3client

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"time"

	"stowage.dev/stowage/gateway/rpc"
	"stowage.dev/stowage/gateway/rpc/rpctest"
)

// RFC 1813.
const (
	nfsProgram, mountProgram, version = 100003, 100005, 3

	procMnt = 1

	procGetattr, procSetattr, procLookup, procRead, procWrite, procCreate, procMkdir = 1, 2, 3, 6, 7, 8, 9
	procRemove, procRmdir, procRename, procLink, procReaddir, procCommit             = 12, 13, 14, 15, 16, 21

	maxHandleBytes, maxNameBytes, fattrBytes, wccAttrBytes = 64, 255, 84, 24
	typeDirectory, guarded, unstable, fileSync             = 2, 1, 0, 2
)

const (
	patience      = 2 * time.Minute
	maxReplyBytes = 2 << 20
)

// Status is the error of a call that the server answered.
type Status uint32

func (s Status) Error() string { return fmt.Sprintf("NFSv3 status %d", uint32(s)) }

// Client is one connection. It is not safe for concurrent use.
type Client struct {
	socket net.Conn
	xid    uint32
}

// Dial connects to HOST:PORT, and sends nothing.
func Dial(address string) (*Client, error) {
	socket, err := net.DialTimeout("tcp", address, patience)
	// The server knows a repeated call by its XID, so no two connections may start with the same.
	return &Client{socket: socket, xid: uint32(time.Now().UnixMicro())}, err
}

// Disconnect closes the connection.
func (c *Client) Disconnect() { _ = c.socket.Close() }

// call runs a procedure. If its status is good, decode, which may be nil, reads what follows.
func (c *Client) call(program, proc uint32, encode func(*rpc.Writer), decode func(*rpc.Reader)) error {
	var w rpc.Writer
	c.xid++
	rpc.WriteCall(&w, c.xid, rpc.Procedure{Program: program, Version: version, Proc: proc}, &rpc.Cred{
		Flavor: rpc.AuthSys,
	})
	encode(&w)
	record, err := c.exchange(w.Bytes())
	if err != nil {
		return err
	}
	xid, r, err := rpc.ReadReply(record)
	if err != nil {
		return err
	} else if xid != c.xid {
		return fmt.Errorf("the reply to call %d came where that to %d was due", xid, c.xid)
	}
	if status := Status(r.Uint32()); status != 0 {
		return status
	}
	if decode != nil {
		decode(&r)
	}
	return r.Err()
}

func (c *Client) exchange(message []byte) ([]byte, error) {
	_ = c.socket.SetDeadline(time.Now().Add(patience))
	if _, err := c.socket.Write(rpctest.Fragment(message, true)); err != nil {
		return nil, err
	}
	var mark uint32
	if err := binary.Read(c.socket, binary.BigEndian, &mark); err != nil {
		return nil, err
	}
	record := make([]byte, min(mark&^(1<<31), maxReplyBytes))
	_, err := io.ReadFull(c.socket, record)
	return record, err
}

func words(w *rpc.Writer, values ...uint32) {
	for _, value := range values {
		w.Uint32(value)
	}
}

func putName(w *rpc.Writer, dir []byte, name string) {
	w.Opaque(dir)
	w.String(name)
}

func skipOptional(r *rpc.Reader, size int) {
	if r.Bool() {
		r.Fixed(size)
	}
}

func skipWCC(r *rpc.Reader) {
	skipOptional(r, wccAttrBytes)
	skipOptional(r, fattrBytes)
}

// Mount returns the handle of a volume's top directory.
func (c *Client) Mount(volume string) (root []byte, err error) {
	err = c.call(mountProgram, procMnt, func(w *rpc.Writer) { w.String("/" + volume) }, func(r *rpc.Reader) {
		root = r.Opaque(maxHandleBytes)
	})
	return root, err
}

// Attr is a part of a file's attributes.
type Attr struct {
	IsDir     bool
	Mode      uint32
	SizeBytes uint64
}

// Stat is GETATTR.
func (c *Client) Stat(file []byte) (attr Attr, err error) {
	err = c.call(nfsProgram, procGetattr, func(w *rpc.Writer) { w.Opaque(file) }, func(r *rpc.Reader) {
		attr.IsDir, attr.Mode = r.Uint32() == typeDirectory, r.Uint32()
		r.Fixed(12) // nlink, uid and gid.
		attr.SizeBytes = r.Uint64()
	})
	return attr, err
}

// Chmod sets a file's mode.
func (c *Client) Chmod(file []byte, mode uint32) error {
	return c.call(nfsProgram, procSetattr, func(w *rpc.Writer) {
		w.Opaque(file)
		words(w, 1, mode, 0, 0, 0, 0, 0, 0)
	}, nil)
}

// Truncate sets a file's size.
func (c *Client) Truncate(file []byte, size uint64) error {
	return c.call(nfsProgram, procSetattr, func(w *rpc.Writer) {
		w.Opaque(file)
		words(w, 0, 0, 0, 1, uint32(size>>32), uint32(size), 0, 0, 0)
	}, nil)
}

// Lookup finds a name.
func (c *Client) Lookup(dir []byte, name string) (file []byte, err error) {
	err = c.call(nfsProgram, procLookup, func(w *rpc.Writer) { putName(w, dir, name) }, func(r *rpc.Reader) {
		file = r.Opaque(maxHandleBytes)
	})
	return file, err
}

// Read reads at most count bytes.
func (c *Client) Read(file []byte, offset uint64, count uint32) (data []byte, err error) {
	err = c.call(nfsProgram, procRead, func(w *rpc.Writer) { w.Opaque(file); w.Uint64(offset); w.Uint32(count) },
		func(r *rpc.Reader) {
			skipOptional(r, fattrBytes)
			r.Fixed(8) // count and eof.
			data = r.Opaque(int(count))
		})
	return data, err
}

// Write writes data. A write that is short, or less stable than was asked, is an error.
func (c *Client) Write(file []byte, offset uint64, data []byte, stable bool) (verifier uint64, err error) {
	var how, count, committed uint32 = unstable, 0, 0
	if stable {
		how = fileSync
	}
	err = c.call(nfsProgram, procWrite, func(w *rpc.Writer) {
		w.Opaque(file)
		w.Uint64(offset)
		words(w, uint32(len(data)), how)
		w.Opaque(data)
	}, func(r *rpc.Reader) {
		skipWCC(r)
		count, committed, verifier = r.Uint32(), r.Uint32(), r.Uint64()
	})
	if err == nil && (int(count) != len(data) || committed < how) {
		err = fmt.Errorf("%d of %d bytes were written, with stability %d of %d", count, len(data), committed, how)
	}
	return verifier, err
}

// Commit makes stable the writes that returned the same verifier.
func (c *Client) Commit(file []byte) (verifier uint64, err error) {
	err = c.call(nfsProgram, procCommit, func(w *rpc.Writer) { w.Opaque(file); words(w, 0, 0, 0) },
		func(r *rpc.Reader) {
			skipWCC(r)
			verifier = r.Uint64()
		})
	return verifier, err
}

// Create makes a file of mode 0644.
func (c *Client) Create(dir []byte, name string) ([]byte, error) {
	return c.make(procCreate, dir, name, guarded, 1, 0o644, 0, 0, 0, 0, 0)
}

// Mkdir makes a directory of mode 0755.
func (c *Client) Mkdir(dir []byte, name string) ([]byte, error) {
	return c.make(procMkdir, dir, name, 1, 0o755, 0, 0, 0, 0, 0)
}

func (c *Client) make(proc uint32, dir []byte, name string, how ...uint32) (made []byte, err error) {
	err = c.call(nfsProgram, proc, func(w *rpc.Writer) { putName(w, dir, name); words(w, how...) },
		func(r *rpc.Reader) {
			if !r.Bool() {
				r.Fail()
			}
			made = r.Opaque(maxHandleBytes)
		})
	return made, err
}

// Remove removes a file's name.
func (c *Client) Remove(dir []byte, name string) error {
	return c.call(nfsProgram, procRemove, func(w *rpc.Writer) { putName(w, dir, name) }, nil)
}

// Rmdir removes an empty directory.
func (c *Client) Rmdir(dir []byte, name string) error {
	return c.call(nfsProgram, procRmdir, func(w *rpc.Writer) { putName(w, dir, name) }, nil)
}

// Rename moves a name.
func (c *Client) Rename(fromDir []byte, from string, toDir []byte, to string) error {
	return c.call(nfsProgram, procRename, func(w *rpc.Writer) { putName(w, fromDir, from); putName(w, toDir, to) }, nil)
}

// Link gives a file one more name.
func (c *Client) Link(file, dir []byte, name string) error {
	return c.call(nfsProgram, procLink, func(w *rpc.Writer) { w.Opaque(file); putName(w, dir, name) }, nil)
}

// List returns the names in a directory that fits one reply, without . and ..
func (c *Client) List(dir []byte) (names []string, err error) {
	err = c.call(nfsProgram, procReaddir, func(w *rpc.Writer) { w.Opaque(dir); words(w, 0, 0, 0, 0, 32<<10) },
		func(r *rpc.Reader) {
			skipOptional(r, fattrBytes)
			r.Uint64() // cookieverf.
			for r.Bool() {
				if _, name, _ := r.Uint64(), string(r.Opaque(maxNameBytes)), r.Uint64(); name != "." && name != ".." {
					names = append(names, name)
				}
			}
			if eof := r.Bool(); !eof {
				r.Fail()
			}
		})
	return names, err
}

package powercut

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"strconv"

	nfs "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/nfs3client"
	"stowage.dev/stowage/test/nfsclient"
)

func nfsAddress(v api.Volume) string { return net.JoinHostPort(v.NFS.Host, strconv.Itoa(v.NFS.Port)) }

func attachNFS3(v api.Volume) (connection, error) {
	c, err := nfs3client.Dial(nfsAddress(v))
	if err != nil {
		return nil, err
	}
	root, err := c.Mount(v.Name)
	if err != nil {
		c.Disconnect()
		return nil, err
	}
	dial := func(string) (nfsClient, error) { return nfs3client.Dial(nfsAddress(v)) }
	return &files{nfsClient: c, protocol: "NFSv3", root: root, dial: dial}, nil
}

// node is the state that an NFSv4 client keeps from one connection to the next.
type node struct {
	boot uint64
	held nfsclient.File
}

// reboot makes the client start afresh after the server has revoked its state. Until it does, the server keeps no
// record of its opens.
func (n *node) reboot() { *n = node{boot: n.boot + 1} }

// version4 is an nfsClient for NFSv4.2. It keeps the last file that it created open, so that it has something to
// reclaim.
type version4 struct {
	*node
	c *nfsclient.Client
}

func attachNFS4(v api.Volume, n *node) (connection, error) {
	verifier := [8]byte(binary.BigEndian.AppendUint64(nil, n.boot))
	c, err := nfsclient.Dial(nfsclient.Options{Address: nfsAddress(v), Owner: v.ID, Verifier: verifier})
	if err != nil {
		return nil, err
	}
	s := version4{n, c}
	root, err := s.start(v.Name)
	if err != nil {
		c.Disconnect()
		return nil, err
	}
	dial := func(name string) (nfsClient, error) {
		c, err := nfsclient.Connect(nfsclient.Options{Address: nfsAddress(v), Owner: name})
		return version4{new(node), c}, err
	}
	return &files{nfsClient: s, protocol: "NFSv4", root: root, dial: dial}, nil
}

func (s version4) start(volume string) (root []byte, err error) {
	if err := s.c.Start(); err != nil {
		return nil, err
	}
	if s.held.Handle != nil {
		s.held, err = s.c.Open(s.held.Handle, nfsclient.Opening{Access: nfsclient.Both, Reclaim: true})
		// The file may have been removed. If it was lost instead, the check of the names will fail.
		if err != nil && !errors.Is(err, nfsclient.Status(nfs.NFS4ERR_STALE)) {
			return nil, fmt.Errorf("reclaiming an open: %w", err)
		}
	}
	if err := s.c.ReclaimComplete(); err != nil {
		return nil, err
	}
	return s.c.Lookup(nil, volume)
}

func (s version4) Stat(file []byte) (nfs3client.Attr, error) {
	kind, kindErr := s.c.Number(file, nfs.FATTR4_TYPE)
	mode, modeErr := s.c.Number(file, nfs.FATTR4_MODE)
	return nfs3client.Attr{IsDir: kind == uint64(nfs.NF4DIR), Mode: uint32(mode)}, errors.Join(kindErr, modeErr)
}

func (s version4) Read(file []byte, offset uint64, count uint32) ([]byte, error) {
	read, err := s.c.Read(nfsclient.File{Handle: file}, offset, count)
	return read.Data, err
}

func (s version4) Write(file []byte, offset uint64, data []byte, stable bool) (uint64, error) {
	how := nfs.UNSTABLE4
	if stable {
		how = nfs.FILE_SYNC4
	}
	done, err := s.c.Write(nfsclient.File{Handle: file}, offset, data, how)
	if err == nil && (int(done.Count) != len(data) || done.Committed < how) {
		err = fmt.Errorf("a write of %d bytes with stability %d gave %+v", len(data), how, done)
	}
	return binary.BigEndian.Uint64(done.Writeverf[:]), err
}

func (s version4) Commit(file []byte) (uint64, error) {
	verifier, err := s.c.Commit(file)
	return binary.BigEndian.Uint64(verifier[:]), err
}

func (s version4) Create(dir []byte, name string) ([]byte, error) {
	made, err := s.c.Create(dir, name)
	if err != nil {
		return nil, err
	}
	last := s.held
	if s.held = made; last.Handle != nil {
		err = s.c.Close(last)
	}
	return made.Handle, err
}

func (s version4) Chmod(file []byte, mode uint32) error {
	return s.c.SetAttr(nfsclient.File{Handle: file}, nfs.FATTR4_MODE, binary.BigEndian.AppendUint32(nil, mode))
}

func (s version4) Truncate(file []byte, size uint64) error {
	return s.c.Truncate(nfsclient.File{Handle: file}, size)
}

func (s version4) Rename(fromDir []byte, from string, toDir []byte, to string) error {
	return s.c.Rename(fromDir, from, toDir, to)
}

func (s version4) Lookup(dir []byte, name string) ([]byte, error) { return s.c.Lookup(dir, name) }
func (s version4) List(dir []byte) ([]string, error)              { return s.c.List(dir) }
func (s version4) Mkdir(dir []byte, name string) ([]byte, error)  { return s.c.Mkdir(dir, name) }
func (s version4) Link(file, dir []byte, name string) error       { return s.c.Link(file, dir, name) }
func (s version4) Remove(dir []byte, name string) error           { return s.c.Remove(dir, name) }
func (s version4) Rmdir(dir []byte, name string) error            { return s.c.Remove(dir, name) }
func (s version4) Disconnect()                                    { s.c.Disconnect() }

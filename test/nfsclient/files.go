package nfsclient

import (
	"encoding/binary"

	nfs "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"
)

// The bits of access and deny.
const (
	Read  = nfs.OPEN4_SHARE_ACCESS_READ
	Write = nfs.OPEN4_SHARE_ACCESS_WRITE
	Both  = Read | Write
)

// File is a filehandle with the stateid of an open or a lock. A zero State is the anonymous one.
type File struct {
	Handle Handle
	State  nfs.Stateid4
}

// Opening describes an OPEN.
type Opening struct {
	Name         string // If empty, the handle is that of the file itself.
	Owner        string
	Access, Deny uint32
	Create       nfs.Createhow4 // Optional.
	Reclaim      bool
}

// Op returns the operation.
func (o Opening) Op() Op {
	args := nfs.Open4args{
		ShareAccess: o.Access, ShareDeny: o.Deny, Owner: nfs.StateOwner4{Owner: []byte(o.Owner)},
		Openhow: &nfs.Openflag4_default{}, Claim: &nfs.OpenClaim4_CLAIM_FH{},
	}
	if o.Create != nil {
		args.Openhow = &nfs.Openflag4_OPEN4_CREATE{How: o.Create}
	}
	if o.Reclaim {
		args.Claim = &nfs.OpenClaim4_CLAIM_PREVIOUS{}
	} else if o.Name != "" {
		args.Claim = &nfs.OpenClaim4_CLAIM_NULL{File: o.Name}
	}
	return &nfs.NfsArgop4_OP_OPEN{Opopen: args}
}

// Open opens a file.
func (c *Client) Open(h Handle, how Opening) (File, error) {
	results, err := c.Do(h.Put(), how.Op(), &nfs.NfsArgop4_OP_GETFH{})
	if err != nil {
		return File{}, err
	}
	return File{
		handleIn(results), Last[*nfs.NfsResop4_OP_OPEN](results).Opopen.(*nfs.Open4res_NFS4_OK).Resok4.Stateid,
	}, nil
}

// Create opens a file for reading and writing, and creates it if it is missing.
func (c *Client) Create(dir Handle, name string) (File, error) {
	return c.Open(dir, Opening{Name: name, Access: Both, Create: &nfs.Createhow4_UNCHECKED4{}})
}

// Close closes a file.
func (c *Client) Close(f File) error {
	return c.On(f.Handle, &nfs.NfsArgop4_OP_CLOSE{Opclose: nfs.Close4args{OpenStateid: f.State}})
}

// Read reads at most count bytes.
func (c *Client) Read(f File, offset uint64, count uint32) (nfs.Read4resok, error) {
	results, err := c.Do(f.Handle.Put(), &nfs.NfsArgop4_OP_READ{
		Opread: nfs.Read4args{Stateid: f.State, Offset: offset, Count: count},
	})
	if err != nil {
		return nfs.Read4resok{}, err
	}
	return Last[*nfs.NfsResop4_OP_READ](results).Opread.(*nfs.Read4res_NFS4_OK).Resok4, nil
}

// Write writes data.
func (c *Client) Write(f File, offset uint64, data []byte, stable nfs.StableHow4) (nfs.Write4resok, error) {
	args := nfs.Write4args{Stateid: f.State, Offset: offset, Stable: stable, Data: data}
	results, err := c.Do(f.Handle.Put(), &nfs.NfsArgop4_OP_WRITE{Opwrite: args})
	if err != nil {
		return nfs.Write4resok{}, err
	}
	return Last[*nfs.NfsResop4_OP_WRITE](results).Opwrite.(*nfs.Write4res_NFS4_OK).Resok4, nil
}

// Commit makes stable the writes that returned the same verifier.
func (c *Client) Commit(h Handle) (verifier [8]byte, err error) {
	results, err := c.Do(h.Put(), &nfs.NfsArgop4_OP_COMMIT{})
	if err != nil {
		return verifier, err
	}
	return Last[*nfs.NfsResop4_OP_COMMIT](results).Opcommit.(*nfs.Commit4res_NFS4_OK).Resok4.Writeverf, nil
}

// Truncate sets a file's size.
func (c *Client) Truncate(f File, size uint64) error {
	return c.SetAttr(f, nfs.FATTR4_SIZE, binary.BigEndian.AppendUint64(nil, size))
}

// Locking describes a LOCK.
type Locking struct {
	Owner          string // If empty, the stateid is that of the owner's earlier lock.
	Type           nfs.NfsLockType4
	Offset, Length uint64
	Reclaim        bool
}

// Denied is the error of a lock that conflicts with another owner's. It wraps its [Status].
type Denied nfs.Lock4denied

func (d *Denied) Error() string { return d.Unwrap().Error() }
func (d *Denied) Unwrap() error { return Status(nfs.NFS4ERR_DENIED) }

// Lock takes a lock, and returns the file with the lock's stateid.
func (c *Client) Lock(f File, how Locking) (File, error) {
	args := nfs.Lock4args{
		Locktype: how.Type, Reclaim: how.Reclaim, Offset: how.Offset, Length: how.Length,
		Locker: &nfs.Locker4_FALSE{LockOwner: nfs.ExistLockOwner4{LockStateid: f.State}},
	}
	if how.Owner != "" {
		args.Locker = &nfs.Locker4_TRUE{
			OpenOwner: nfs.OpenToLockOwner4{OpenStateid: f.State, LockOwner: nfs.StateOwner4{Owner: []byte(how.Owner)}},
		}
	}
	results, err := c.Do(f.Handle.Put(), &nfs.NfsArgop4_OP_LOCK{Oplock: args})
	if result := Last[*nfs.NfsResop4_OP_LOCK](results); result != nil {
		switch result := result.Oplock.(type) {
		case *nfs.Lock4res_NFS4_OK:
			f.State = result.Resok4.LockStateid
		case *nfs.Lock4res_NFS4ERR_DENIED:
			err = (*Denied)(&result.Denied)
		}
	}
	return f, err
}

// Unlock drops a range of the lock whose stateid f has, and returns f with the next stateid.
func (c *Client) Unlock(f File, offset, length uint64) (File, error) {
	args := nfs.Locku4args{Locktype: nfs.WRITE_LT, LockStateid: f.State, Offset: offset, Length: length}
	results, err := c.Do(f.Handle.Put(), &nfs.NfsArgop4_OP_LOCKU{Oplocku: args})
	if err == nil {
		f.State = Last[*nfs.NfsResop4_OP_LOCKU](results).Oplocku.(*nfs.Locku4res_NFS4_OK).LockStateid
	}
	return f, err
}

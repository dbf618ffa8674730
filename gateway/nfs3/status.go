package nfs3

import (
	"errors"
	"strconv"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store/tree"
)

// status is an nfsstat3, or the mountstat3 of the same value.
type status uint32

// RFC 1813, section 2.6.
const (
	nfsOK          status = 0
	errPerm        status = 1
	errNoEnt       status = 2
	errIO          status = 5
	errAcces       status = 13
	errExist       status = 17
	errXDev        status = 18
	errNotDir      status = 20
	errIsDir       status = 21
	errInval       status = 22
	errFBig        status = 27
	errNoSpc       status = 28
	errROFS        status = 30
	errMLink       status = 31
	errNameTooLong status = 63
	errNotEmpty    status = 66
	errDQuot       status = 69
	errStale       status = 70
	errBadHandle   status = 10001
	errNotSync     status = 10002
	errBadCookie   status = 10003
	errNotSupp     status = 10004
	errTooSmall    status = 10005
	errServerFault status = 10006
	errBadType     status = 10007
	errJukebox     status = 10008
)

func (s status) Error() string { return "NFS status " + strconv.Itoa(int(s)) }

var statuses = []struct {
	cause error
	stat  status
}{
	{unix.EIO, errIO}, // First: a tree that has been stopped wraps it with the reason.
	{unix.ENOENT, errNoEnt},
	{unix.EPERM, errPerm},
	{unix.EACCES, errAcces},
	{unix.ETXTBSY, errAcces},
	{unix.EBUSY, errAcces},
	{unix.EEXIST, errExist},
	{unix.EXDEV, errXDev},
	{unix.ENOTDIR, errNotDir},
	{unix.EISDIR, errIsDir},
	{unix.EINVAL, errInval},
	{unix.EFBIG, errFBig},
	{unix.ENOSPC, errNoSpc},
	{unix.EROFS, errROFS},
	{unix.EMLINK, errMLink},
	{unix.ENAMETOOLONG, errNameTooLong},
	{unix.ENOTEMPTY, errNotEmpty},
	{unix.EDQUOT, errDQuot},
	{unix.ESTALE, errStale},
	{unix.EOPNOTSUPP, errNotSupp},
	{unix.EAGAIN, errJukebox},
	{unix.ENOMEM, errJukebox},
	{unix.EMFILE, errJukebox},
	{unix.ENFILE, errJukebox},
	{tree.ErrBadHandle, errBadHandle},
	{tree.ErrBadName, errAcces},
	{tree.ErrBadCookie, errBadCookie},
	{tree.ErrWrongType, errInval},
	{tree.ErrChanged, errNotSync},
}

// statusOf translates a failure. Version 3 has no status for a symlink in place of a directory or a file.
func statusOf(err error, inDirectory bool) status {
	if err == nil {
		return nfsOK
	}
	if stat, ok := errors.AsType[status](err); ok {
		return stat
	}
	for _, known := range statuses {
		if errors.Is(err, known.cause) {
			return known.stat
		}
	}
	switch {
	case !errors.Is(err, unix.ELOOP):
		return errIO
	case inDirectory:
		return errNotDir
	}
	return errInval
}

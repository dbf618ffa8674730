package nfs4

import (
	"errors"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store/tree"
)

var statusOfErrno = map[unix.Errno]status{
	unix.EPERM: errPerm, unix.ENOENT: errNoEnt, unix.ENXIO: errNXIO, unix.EACCES: errAccess,
	unix.EEXIST: errExist, unix.EXDEV: errXDev, unix.ENOTDIR: errNotDir, unix.EISDIR: errIsDir,
	unix.EINVAL: errInval, unix.EFBIG: errFBig, unix.EOVERFLOW: errInval, unix.ENOSPC: errNoSpc,
	unix.EROFS: errROFS, unix.EMLINK: errMLink, unix.ENAMETOOLONG: errNameTooLong, unix.ENOTEMPTY: errNotEmpty,
	unix.EDQUOT: errDQuot, unix.ESTALE: errStale, unix.ELOOP: errSymlink, unix.EBADF: errOpenMode,
	unix.EOPNOTSUPP: errNotSupp, unix.ENOSYS: errNotSupp, unix.ETXTBSY: errFileOpen, unix.EBUSY: errAccess,
	unix.ENODATA: errNoXattr, unix.E2BIG: errXattr2Big, unix.ERANGE: errNameTooLong,

	// These errors are temporary, and a client that is told to wait loses nothing.
	unix.EAGAIN: errDelay, unix.EINTR: errDelay, unix.ENOMEM: errDelay, unix.EMFILE: errDelay,
	unix.ENFILE: errDelay, unix.ENOLCK: errDelay,
}

// statusOf translates an error of store/tree.
func statusOf(err error) status {
	switch {
	case err == nil:
		return nfsOK
	case errors.Is(err, tree.ErrBadHandle):
		return errBadHandle
	case errors.Is(err, tree.ErrBadName):
		return errBadName
	case errors.Is(err, tree.ErrBadCookie):
		return errBadCookie
	case errors.Is(err, tree.ErrWrongType):
		return errWrongType
	}
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		if result, known := statusOfErrno[errno]; known {
			return result
		}
	}
	return errIO
}

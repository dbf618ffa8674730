// Package filelock takes exclusive locks on entire files, and tells whether such a lock is still held. The locks are
// open file description locks, so two descriptors conflict even within one process.
package filelock

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

var (
	// ErrHeld means that another descriptor holds the lock.
	ErrHeld = errors.New("the lock is held by another process")
	// ErrLost means that the filesystem has revoked the lock, as Lustre does when it evicts a client.
	ErrLost = errors.New("the lock has been lost")
	// ErrReplaced means that the locked file's path now leads to another file.
	ErrReplaced = errors.New("the locked file has been replaced")
)

// call is safe against a concurrent Close, after which the descriptor's number could belong to another file.
func call(file *os.File, command int, kind int16) (found int16, err error) {
	raw, err := file.SyscallConn()
	if err != nil {
		return 0, err
	}
	lock := unix.Flock_t{Type: kind}
	if closed := raw.Control(func(fd uintptr) { err = unix.FcntlFlock(fd, command, &lock) }); closed != nil {
		return 0, closed
	}
	return lock.Type, err
}

// TryLock locks a file that is open for writing, or returns [ErrHeld].
func TryLock(file *os.File) error {
	_, err := call(file, unix.F_OFD_SETLK, unix.F_WRLCK)
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		return ErrHeld
	}
	return err
}

// Open opens or creates a private file, and locks it.
func Open(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := TryLock(file); err != nil {
		_ = file.Close()
		return nil, &os.PathError{Op: "lock", Path: path, Err: err}
	}
	return file, nil
}

// Close releases the lock and closes the file. Closing alone is not enough, because a child process shares the
// descriptor between its fork and its exec.
func Close(file *os.File) error {
	_, _ = call(file, unix.F_OFD_SETLK, unix.F_UNLCK)
	return file.Close()
}

// HeldByOther reports whether any descriptor but this one holds a lock on the file.
func HeldByOther(file *os.File) (bool, error) {
	found, err := call(file, unix.F_OFD_GETLK, unix.F_WRLCK)
	return err == nil && found != unix.F_UNLCK, err
}

// RequireInPlace verifies that a file's path still leads to it, and that it can be opened for writing.
func RequireInPlace(file *os.File) error {
	again, err := reopen(file)
	if err != nil {
		return err
	}
	return again.Close()
}

// reopen opens a file's path again for writing. It returns [ErrReplaced] if that leads to another file.
func reopen(file *os.File) (*os.File, error) {
	again, err := os.OpenFile(file.Name(), os.O_RDWR|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	held, heldErr := file.Stat()
	found, foundErr := again.Stat()
	if err = errors.Join(heldErr, foundErr); err == nil && !os.SameFile(held, found) {
		err = ErrReplaced
	}
	if err != nil {
		_ = again.Close()
		return nil, err
	}
	return again, nil
}

// Confirm verifies that a file is still at its path, and still has its lock. That is so if the lock conflicts with a
// second descriptor, and does not conflict with the file's own.
func Confirm(file *os.File) error {
	again, err := reopen(file)
	if err != nil {
		return err
	}
	defer again.Close()
	locked, lockedErr := HeldByOther(again)
	taken, takenErr := HeldByOther(file)
	if err := errors.Join(lockedErr, takenErr); err != nil {
		return fmt.Errorf("test the lock on %s: %w", file.Name(), err)
	}
	if !locked || taken {
		return ErrLost
	}
	return nil
}

// IsInconclusive reports whether [Confirm] failed only because this process is short of descriptors or memory.
func IsInconclusive(err error) bool {
	return errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) || errors.Is(err, unix.ENOMEM)
}

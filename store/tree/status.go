package tree

import (
	"fmt"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// status says whether a [fileSet] may be used and who else writes to it, and reports its faults. It takes no lock.
type status struct {
	volume  *status     // Set for a served snapshot, which stops when its volume does.
	onFault func(error) // [Options.OnFault].

	stopped        atomic.Pointer[error]
	outsideWriters atomic.Bool // [Options.OutsideWriters].
}

// stop makes every later call fail with err, unless the files have been stopped before.
func (s *status) stop(err error) { s.stopped.CompareAndSwap(nil, &err) }

// checkStopped returns the error that was passed to stop, or nil if the files may be used.
func (s *status) checkStopped() error {
	if err := s.stopped.Load(); err != nil {
		return *err
	}
	if s.volume != nil {
		return s.volume.checkStopped()
	}
	return nil
}

func (s *status) reportFault(err error) {
	if s.onFault != nil {
		s.onFault(err)
	}
}

// reportIOError returns err. If err is a failure of the disk and not of the request, it also calls OnFault.
func (s *status) reportIOError(doing string, err error) error {
	if err != nil && s.checkStopped() == nil && isAny(err, unix.EIO, unix.EROFS, unix.EUCLEAN) {
		s.reportFault(fmt.Errorf("%s: %w", doing, err))
	}
	return err
}

package tree

import (
	"os"

	"golang.org/x/sys/unix"
)

// An outside writer overwrites data without first saving it for a running snapshot. So in a volume that has them, the
// copy of a regular file is watched: when the copy is complete, it is checked against the original, and the file is
// copied again if the original has changed.

// maxCopyAttempts is how often a file is copied before it counts as unstable.
const maxCopyAttempts = 3

// watch is the state of those checks for one file.
type watch struct {
	watching bool
	attempts int
	unstable bool
	// verify is set if the file's ctime is too recent to show a change. The data is then read a second time.
	verify *comparison
}

// beginWatch is called at the start of each attempt. A reflink is atomic, and so needs no second read.
func (c *fileCopy) beginWatch(reflinked bool) {
	c.attempts++
	c.verify = nil
	if c.watching && !reflinked && !c.stamper.canTrustCtime(&c.stat, c.readAt) {
		c.verify = &comparison{files: [2]*os.File{c.src, c.dst}}
	}
}

// stepWatch does a part of the check of a copy whose data is complete, and reports whether the copy is done.
func (c *fileCopy) stepWatch() (done bool, err error) {
	if !c.watching {
		return true, nil
	}
	if size := int64(c.stat.Size); c.verify != nil && c.verify.next < size {
		if same, err := c.verify.step(size); same || err != nil {
			return false, err
		}
		return false, c.recopy()
	}
	if changed, err := c.hasChanged(); !changed || err != nil {
		return err == nil, err
	}
	return false, c.recopy()
}

// endWatch is called before a client changes the file. From then on a new attempt would take in changes from after the
// point in time, and the client's changes can't be told from an outside writer's.
func (c *fileCopy) endWatch() error {
	if !c.watching {
		return nil
	}
	changed, err := c.hasChanged()
	if changed {
		err = c.recopy()
	}
	c.watching = false
	return err
}

func (c *fileCopy) hasChanged() (bool, error) {
	var now unix.Statx_t
	fd := int(c.src.Fd())
	if err := statRealMode(fd, &now); isAny(err, unix.ESTALE) {
		return true, nil
	} else if err != nil {
		return false, err
	}
	return c.stamper.stampOf(fd, &now) != c.stamp, nil
}

// recopy begins another attempt, or else keeps what has been copied and marks it as unstable.
func (c *fileCopy) recopy() error {
	if c.attempts < maxCopyAttempts {
		err := c.readOriginal(int(c.src.Fd()))
		if err == nil {
			err = c.dst.Truncate(0)
		}
		if err == nil {
			return c.beginData()
		} else if !isAny(err, unix.ESTALE) { // Lustre can't describe a file that another client has deleted.
			return err
		}
	}
	c.watching, c.unstable = false, true
	return nil
}

package snapshot

import (
	"context"
	"maps"
	"os"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store/sparse"
)

// plan decides how each band of a disk gets into a snapshot.
type plan struct {
	changeMap
	previous  bandList // The bands that can be linked to.
	sizeBytes int64
}

type action int

const (
	skipBand    action = iota // It is a hole.
	linkBand                  // The previous snapshot has it.
	copyBand                  // It has changed, or the previous snapshot lacks it.
	compareBand               // It may equal the previous snapshot's band.
)

// decide returns what to do with a band, and its version if that is known.
func (p plan) decide(number int64) (action, Version) {
	b, allocated := p.base.find(number)
	switch {
	case !p.known:
	case p.written.has(number):
		return copyBand, Version{}
	case !allocated:
		return skipBand, Version{}
	case p.discarded.has(number):
	case p.previous.contains(b):
		return linkBand, b.version
	default:
		return copyBand, b.version
	}
	if _, ok := p.previous.find(number); ok {
		return compareBand, Version{}
	}
	return copyBand, Version{}
}

// eachBand calls visit for each band that may hold data, in ascending order.
func (p plan) eachBand(ctx context.Context, image *os.File, scanner *sparse.Scanner, visit func(int64) error) error {
	step := func(number int64) error {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return visit(number)
	}
	if !p.known {
		return eachDataBand(image, p.sizeBytes, scanner, step)
	}
	numbers := bandSet{}
	maps.Copy(numbers, p.written)
	for _, b := range p.base {
		numbers.add(b.number)
	}
	for number := range numbers.all() {
		if err := step(number); err != nil {
			return err
		}
	}
	return nil
}

// Estimate returns the most that a snapshot would write if it were taken now, without what it would share with previous
// by hard links. The previous snapshot may be nil. Data that can be reflinked is included.
func (t *Tracker) Estimate(ctx context.Context, previous *Disk) (Usage, error) {
	t.checkUntouched()
	p := plan{changeMap: t.current(), previous: previous.linkable(), sizeBytes: t.disk.Size()}
	image := t.disk.Image()
	var usage Usage
	var scanner sparse.Scanner
	err := p.eachBand(ctx, image, &scanner, func(number int64) error {
		if what, _ := p.decide(number); what == linkBand {
			return nil
		}
		before, limit := usage.Bytes, min((number+1)*BandBytes, p.sizeBytes)
		for offset := number * BandBytes; offset < limit; {
			start, end, err := scanner.Next(int(image.Fd()), offset, p.sizeBytes)
			if err != nil {
				return err
			}
			usage.Bytes, offset = usage.Bytes+min(end, limit)-min(start, limit), end
		}
		if usage.Bytes > before {
			usage.Inodes++
		}
		return nil
	})
	if err != nil || t.disk.Capabilities().SeekHole {
		return usage, err
	}
	// The search has taken holes for data.
	var stat unix.Stat_t
	err = unix.Fstat(int(image.Fd()), &stat)
	usage.Bytes = min(usage.Bytes, stat.Blocks*unix.S_BLKSIZE)
	usage.Inodes = min(usage.Inodes, stat.Blocks)
	return usage, os.NewSyscallError("fstat", err)
}

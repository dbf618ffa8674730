// Package mirror copies a disk that is in use to another disk, until the two are identical.
//
// The first pass copies all data. Each later pass copies the chunks that changed during the pass before. If that does
// not converge, writes are slowed down. The last pass is short, and runs while writes are paused. Before that, no write
// waits for the target, so a target that hangs does not stall the disk's clients.
package mirror

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"time"

	"stowage.dev/stowage/store/disk"
	"stowage.dev/stowage/store/sparse"
)

const (
	pieceBytes = 1 << 20 // How much is read at once.
	holeBytes  = 4096    // The smallest run of zeros that becomes a hole.
	// flushEveryBytes bounds the target's dirty pages, which other writers to its filesystem would wait behind.
	flushEveryBytes = 16 << 20

	// The mirror has caught up when the pending chunks are few, or would take no longer than lastPassTime to copy.
	fewPendingBytes = 1 << 20
	lastPassTime    = 100 * time.Millisecond
	maxPasses       = 64
)

// ErrTooFast means that the copy can't catch up, although writes have been slowed down.
var ErrTooFast = errors.New("clients write to the disk faster than the other pool can store it; " +
	"try again when they are less busy")

// Mirror is a copy in progress. Only one goroutine may call its methods.
type Mirror struct {
	source, target *disk.Disk
	sourceErr      func() error
	buffer         []byte
	copiedOnce     bool
	unflushedBytes int64

	mu       sync.Mutex // Guards the rest. No I/O is done under it.
	pending  chunkSet
	throttle *throttle // Nil while writes are not slowed down.
}

// Start begins to note the changes of source. The target must be empty. Call [Mirror.Stop] afterwards.
func Start(source, target *disk.Disk) *Mirror {
	m := &Mirror{source: source, target: target, sourceErr: source.WatchFailures(), buffer: make([]byte, pieceBytes)}
	source.Observe((*observer)(m))
	return m
}

// Stop ends the mirror. It closes neither disk.
func (m *Mirror) Stop() {
	m.Unthrottle()
	m.source.Unobserve((*observer)(m))
}

// CatchUp copies until so little is pending that [Mirror.Finish] will be brief. The progress function receives the
// bytes of data that the first pass has read. Writes may stay slowed down until Finish, Unthrottle or Stop.
func (m *Mirror) CatchUp(ctx context.Context, progress func(bytes int64)) error {
	if !m.copiedOnce {
		m.takePending(0)
		sizeBytes := m.source.Size()
		if err := m.target.Grow(sizeBytes); err != nil {
			return err
		}
		if err := m.copyRange(ctx, 0, sizeBytes, progress); err != nil {
			return err
		}
		m.copiedOnce = true
	}
	if err := m.flush(); err != nil {
		return err
	}
	var limit, bytesPerSecond float64
	for range maxPasses {
		if float64(m.pendingBytes()) <= max(fewPendingBytes, bytesPerSecond*lastPassTime.Seconds()) {
			return nil
		}
		chunks, began := m.takePending(limit), time.Now()
		if err := m.copyChunks(ctx, chunks); err != nil {
			return err
		}
		bytesPerSecond = float64(chunks.bytes) / time.Since(began).Seconds()
		if limit > 0 || m.pendingBytes() > chunks.bytes/2 {
			limit = bytesPerSecond / 2
		}
	}
	return ErrTooFast
}

// Finish pauses the source's writes, and makes the target identical and durable. Call release whatever the error is.
func (m *Mirror) Finish(ctx context.Context) (release func(), err error) {
	m.Unthrottle()
	release = m.source.HoldWrites()
	return release, m.copyChunks(ctx, m.swapPending(nil))
}

// Unthrottle lets writes run at full speed again.
func (m *Mirror) Unthrottle() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.throttle.lift()
	m.throttle = nil
}

// takePending returns the chunks that have changed, and limits further changes to a rate, unless that is zero. It waits
// for the writes in progress, because a chunk is noted before it is written.
func (m *Mirror) takePending(bytesPerSecond float64) chunkSet {
	m.Unthrottle()
	defer m.source.HoldWrites()()
	return m.swapPending(newThrottle(bytesPerSecond))
}

func (m *Mirror) swapPending(next *throttle) (pending chunkSet) {
	m.mu.Lock()
	defer m.mu.Unlock()
	pending, m.pending, m.throttle = m.pending, chunkSet{}, next
	return pending
}

func (m *Mirror) pendingBytes() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.pending.bytes
}

func (m *Mirror) copyChunks(ctx context.Context, chunks chunkSet) error {
	sizeBytes := m.source.Size()
	if sizeBytes > m.target.Size() {
		if err := m.target.Grow(sizeBytes); err != nil {
			return err
		}
	}
	for start, end := range chunks.ranges() {
		if err := m.copyRange(ctx, start, min(end, sizeBytes), func(int64) {}); err != nil {
			return err
		}
	}
	return m.flush()
}

// flush also fails after a failed sync of the source, whose data may then have reverted unnoticed.
func (m *Mirror) flush() error {
	m.unflushedBytes = 0
	return errors.Join(m.target.Flush(), m.sourceErr())
}

func (m *Mirror) copyRange(ctx context.Context, offset, limit int64, progress func(int64)) error {
	var scanner sparse.Scanner
	for offset < limit {
		start, end, err := offset, limit, context.Cause(ctx)
		if err == nil && limit-offset > pieceBytes { // A shorter remainder is cheaper to read than to search.
			start, end, err = scanner.Next(int(m.source.Image().Fd()), offset, limit)
		}
		if err != nil {
			return err
		}
		piece := m.buffer[:min(end-start, pieceBytes)]
		if _, err := m.source.ReadAt(piece, start); err != nil {
			return err
		}
		if err := errors.Join(m.clear(offset, start-offset), m.write(piece, start)); err != nil {
			return err
		}
		offset = start + int64(len(piece))
		progress(int64(len(piece)))
	}
	return nil
}

// write stores data in the target, and makes holes of its blocks of zeros.
func (m *Mirror) write(data []byte, offset int64) error {
	for len(data) > 0 {
		zeros, length := startsWithZeros(data), 0
		for length < len(data) && startsWithZeros(data[length:]) == zeros {
			length = min(length+holeBytes, len(data))
		}
		var err error
		if zeros {
			err = m.clear(offset, int64(length))
		} else {
			_, err = m.target.WriteAt(data[:length], offset)
			m.unflushedBytes += int64(length)
		}
		if err != nil {
			return err
		}
		data, offset = data[length:], offset+int64(length)
	}
	if m.unflushedBytes >= flushEveryBytes {
		return m.flush()
	}
	return nil
}

func (m *Mirror) clear(offset, length int64) error {
	if !m.copiedOnce || length == 0 {
		return nil
	}
	return m.target.Discard(offset, length)
}

var zeroBlock [holeBytes]byte

func startsWithZeros(data []byte) bool { return bytes.HasPrefix(data, zeroBlock[:]) }

// observer implements [disk.Observer] for a Mirror.
type observer Mirror

func (o *observer) Ready(disk.Change) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.throttle == nil
}

func (o *observer) BeforeChange(change disk.Change) error {
	o.mu.Lock()
	addedBytes, throttle := o.pending.add(change.Offset, change.End()), o.throttle
	o.mu.Unlock()
	if !change.Discard { // A hole costs the copy almost nothing.
		throttle.wait(addedBytes)
	}
	return nil
}

// Package transfer moves the changes of one snapshot to another appliance. It knows nothing of volumes or of HTTP.
//
// The sender lists the changes in batches, with a hash for each block of their data. The receiver answers which blocks
// it has neither in its base snapshot nor in its spool, and only those are sent. The spool outlives an interrupted
// transfer, so a later one goes on where that stopped, even if it is of a newer snapshot.
package transfer

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"stowage.dev/stowage/server/replicate/stream"
	"stowage.dev/stowage/store/snapshot"
)

const (
	// batchBytes is the size at which a batch is sent, counting the data that it describes.
	batchBytes = 4 << 20
	// maxBatchBlocks bounds the blocks of one batch, and so the receiver's work for one request.
	maxBatchBlocks = 4096
	// MaxRequestBytes bounds a batch of changes or of data.
	MaxRequestBytes = batchBytes + stream.MaxChangeBytes + 1<<20
)

// Remote is the receiving end of one transfer. [Receiver] implements it. After an error the transfer must begin again.
type Remote interface {
	// Changes appends a batch of changes and blocks. The reply has a bit for each block, which is set if the block's
	// data is needed. The first block is the lowest bit of the first byte.
	Changes(ctx context.Context, frames []byte) (needed []byte, err error)
	// Data delivers the blocks that the last batch needed, in order.
	Data(ctx context.Context, frames []byte) error
}

// batch is the frames of some changes, and the data of their blocks.
type batch struct {
	changes []byte
	data    []byte // The blocks' bytes, one after the other.
	lengths []int
}

func (b *batch) isFull() bool {
	return len(b.changes)+len(b.data) >= batchBytes || len(b.lengths) >= maxBatchBlocks
}

// Send sends the changes that turn base, which may be nil, into point. The progress function receives the bytes of data
// that each batch has covered, whether or not they had to be sent.
func Send(ctx context.Context, point snapshot.Point, base snapshot.Index, to Remote, progress func(int64)) error {
	group, ctx := errgroup.WithContext(ctx)
	batches := make(chan *batch)
	group.Go(func() error {
		defer close(batches)
		return readBatches(ctx, point, base, batches)
	})
	group.Go(func() error {
		for b := range batches {
			if err := b.send(ctx, to); err != nil {
				return err
			}
			progress(int64(len(b.data)))
		}
		return nil
	})
	return group.Wait()
}

func readBatches(ctx context.Context, point snapshot.Point, base snapshot.Index, out chan<- *batch) error {
	b, buffer := new(batch), make([]byte, stream.BlockBytes)
	flush := func(due bool) error {
		if !due {
			return nil
		}
		select {
		case out <- b:
			b = &batch{data: make([]byte, 0, len(b.data)+stream.BlockBytes)}
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	addBlock := func(block stream.Block, data []byte) error {
		b.changes = stream.AppendBlock(b.changes, block)
		b.data, b.lengths = append(b.data, data...), append(b.lengths, len(data))
		return flush(b.isFull())
	}
	for change, err := range point.Changes(ctx, base) {
		if err == nil {
			b.changes, err = stream.AppendChange(b.changes, change)
		}
		if err == nil {
			err = flush(b.isFull())
		}
		if err == nil && change.Data != nil {
			err = stream.Split(change.Data, change.SizeBytes, buffer, addBlock)
		}
		if err != nil {
			return err
		}
	}
	return flush(len(b.changes) > 0)
}

func (b *batch) send(ctx context.Context, to Remote) error {
	needed, err := to.Changes(ctx, b.changes)
	if err != nil {
		return err
	}
	if len(needed) != (len(b.lengths)+7)/8 {
		return fmt.Errorf("%w: the answer to %d blocks has %d bytes", stream.ErrInvalid, len(b.lengths), len(needed))
	}
	var frames []byte
	rest := b.data
	for i, length := range b.lengths {
		if needed[i/8]&(1<<(i%8)) != 0 {
			if frames == nil {
				frames = make([]byte, 0, len(rest)+len(b.lengths)*stream.DataFrameBytes(0))
			}
			frames = stream.AppendData(frames, rest[:length])
		}
		rest = rest[length:]
	}
	if frames == nil {
		return nil
	}
	return to.Data(ctx, frames)
}

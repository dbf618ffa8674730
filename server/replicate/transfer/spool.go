package transfer

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/server/replicate/stream"
	"stowage.dev/stowage/store/sparse"
)

// spoolHeaderBytes is the size of a block's length and hash, which precede its bytes.
const spoolHeaderBytes = 4 + sha256.Size

// spool holds the blocks that have arrived. It is never synced: every block is verified when it is read, so what a
// crash has damaged is sent again.
type spool struct {
	file      *os.File
	sizeBytes int64
	// offsets finds a block by the start of its hash. A collision only makes a block travel twice, or a transfer fail.
	offsets map[uint64]int64
	backlog sparse.Backlog
}

func shortHash(hash stream.Hash) uint64 { return binary.BigEndian.Uint64(hash[:]) }

// openSpool keeps the blocks of earlier transfers, unless they take more than keepBytes.
func openSpool(ctx context.Context, path string, keepBytes int64) (*spool, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, err
	}
	s := &spool{file: file, offsets: map[uint64]int64{}}
	info, err := file.Stat()
	if err == nil && info.Size() <= keepBytes {
		err = s.scan(ctx, info.Size())
	}
	if err == nil {
		err = file.Truncate(s.sizeBytes)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return s, nil
}

// scan reads the headers, up to the first that is incomplete or damaged.
func (s *spool) scan(ctx context.Context, limit int64) error {
	var header [spoolHeaderBytes]byte
	for ctx.Err() == nil {
		if _, err := s.file.ReadAt(header[:], s.sizeBytes); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		length := int64(binary.BigEndian.Uint32(header[:]))
		end := s.sizeBytes + spoolHeaderBytes + length
		if length == 0 || length > stream.BlockBytes || end > limit {
			return nil
		}
		s.offsets[shortHash(stream.Hash(header[4:]))], s.sizeBytes = s.sizeBytes, end
	}
	return context.Cause(ctx)
}

// read reports whether the spool has a block, and if so fills data with it.
func (s *spool) read(block stream.Block, data []byte) bool {
	offset, found := s.offsets[shortHash(block.Hash)]
	return found && readVerified(s.file, offset+spoolHeaderBytes, block, data)
}

func readVerified(from io.ReaderAt, offset int64, block stream.Block, data []byte) bool {
	n, _ := from.ReadAt(data, offset) // What cannot be read is asked for.
	return n == len(data) && sha256.Sum256(data) == block.Hash
}

func (s *spool) add(block stream.Block, data []byte) error {
	if len(data) != block.Length || sha256.Sum256(data) != block.Hash {
		return fmt.Errorf("%w: a block does not match its hash", stream.ErrInvalid)
	}
	header := append(binary.BigEndian.AppendUint32(nil, uint32(len(data))), block.Hash[:]...)
	if _, err := s.file.WriteAt(header, s.sizeBytes); err != nil {
		return err
	}
	if _, err := s.file.WriteAt(data, s.sizeBytes+spoolHeaderBytes); err != nil {
		return err
	}
	s.offsets[shortHash(block.Hash)] = s.sizeBytes
	s.sizeBytes += spoolHeaderBytes + int64(len(data))
	return s.backlog.Add(s.file, int64(len(data)))
}

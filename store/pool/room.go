package pool

import (
	"crypto/rand"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store/disk"
)

const (
	// The reserve is room kept back so that a full pool can still record a delete. It is given up in
	// slices, since a volume's writers may take each before the record does.
	reserveBytes      = 4 << 20
	reserveSliceBytes = 256 << 10
	// refillAboveBytes is the free room that a pool needs before the reserve takes its share back.
	refillAboveBytes = 4 * reserveBytes
)

// Space is the room in a pool's filesystem.
type Space struct {
	TotalBytes int64
	UsedBytes  int64
	FreeBytes  int64 // Without what the filesystem keeps for root.
}

// Space asks the filesystem.
func (p *Pool) Space() (Space, error) {
	if err := p.Err(); err != nil {
		return Space{}, err
	}
	var stat unix.Statfs_t
	if err := unix.Statfs(p.path(volumesName), &stat); err != nil {
		return Space{}, fmt.Errorf("statfs %s: %w", p.info.Path, err)
	}
	return Space{
		TotalBytes: int64(stat.Blocks) * stat.Frsize,
		UsedBytes:  int64(stat.Blocks-stat.Bfree) * stat.Frsize,
		FreeBytes:  int64(stat.Bavail) * stat.Frsize,
	}, nil
}

// withReserve repeats a small change that finds the pool full, while the reserve lasts.
func (p *Pool) withReserve(change func() error) error {
	for {
		if err := change(); !disk.IsFull(err) || !p.spendReserve() {
			return err
		}
	}
}

func (p *Pool) spendReserve() bool {
	p.reserveMu.Lock()
	defer p.reserveMu.Unlock()
	path := p.path(reserveName)
	info, err := os.Lstat(path)
	return err == nil && info.Size() > 0 && os.Truncate(path, max(0, info.Size()-reserveSliceBytes)) == nil
}

// refillReserve does what it can: the pool works without, and the next Check tries again.
func (p *Pool) refillReserve() {
	p.reserveMu.Lock()
	defer p.reserveMu.Unlock()
	path := p.path(reserveName)
	if info, err := os.Lstat(path); err == nil && info.Size() >= reserveBytes {
		return
	}
	if space, err := p.Space(); err != nil || space.FreeBytes < refillAboveBytes {
		return
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|unix.O_NOFOLLOW, privateMode)
	if err != nil {
		return
	}
	defer file.Close()
	if unix.Fallocate(int(file.Fd()), 0, 0, reserveBytes) != nil {
		// Random, because a filesystem without fallocate may well compress.
		_, _ = io.CopyN(file, rand.Reader, reserveBytes)
	}
}

package sparse

import "os"

const maxBacklogBytes = 16 << 20

// Backlog bounds the dirty pages that a long copy leaves for the kernel to write. Without a bound, other writers to
// the filesystem would wait behind them for seconds.
type Backlog struct{ bytes int64 }

// Add counts bytes that were copied to dst, and syncs dst once there are enough. An error must fail the copy,
// because no later sync reports it again.
func (b *Backlog) Add(dst *os.File, bytes int64) error {
	if b.bytes += bytes; b.bytes < maxBacklogBytes {
		return nil
	}
	b.bytes = 0
	return dst.Sync()
}

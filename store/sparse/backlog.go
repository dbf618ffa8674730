package sparse

import "os"

const maxBacklogBytes = 16 << 20

// Backlog bounds what a long copy leaves for the kernel to write. Others who write to the filesystem would
// queue behind it for seconds.
type Backlog struct{ bytes int64 }

// Add counts bytes that were copied to dst, and syncs it once they are many. A failure must fail the copy,
// since no later sync reports it again.
func (b *Backlog) Add(dst *os.File, bytes int64) error {
	if b.bytes += bytes; b.bytes < maxBacklogBytes {
		return nil
	}
	b.bytes = 0
	return dst.Sync()
}

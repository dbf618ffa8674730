package smb

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/tree"
)

// Without a project quota, nothing stops Samba at a volume's size, so the gateway walks the volume to measure it. It
// pauses between walks, long enough to spend at most a tenth of the time walking.
const (
	watchInterval      = 500 * time.Millisecond
	measurePause       = 2 * time.Second
	measurePauseFactor = 9
)

// monitor measures one volume while Samba may be writing to it, and for as long as the volume exceeds its limits.
type monitor struct {
	cancel context.CancelFunc
	done   chan struct{}
	wanted bool // The volume has been used since the last measurement began. Guarded by Gateway.mu.
}

func (g *Gateway) watchLocked() {
	if !g.watching {
		g.watching = true
		g.background.Go(g.watch)
	}
}

// watch polls the connect logs and has each volume that is in use measured, until no client is left. A log outlives its
// process, so even a short connection is noticed.
func (g *Gateway) watch() {
	seen := map[string]int{} // How many lines each connectLog had.
	for more := true; more && sleep(g.ctx, watchInterval); {
		logs, err := g.connectLogs(nil)
		if err != nil {
			g.Log.Warn("cannot tell which volumes are in use over SMB", "cause", err)
			continue
		}
		g.mu.Lock()
		for _, m := range logs {
			if len(m.tokens) > 0 || !m.alive || m.lines != seen[m.path] {
				g.measureLocked(m.volume)
			}
			if seen[m.path] = m.lines; !m.alive && os.Remove(m.path) == nil {
				delete(seen, m.path)
			}
		}
		more = len(logs) > 0 || g.connections > 0
		g.watching = more
		g.mu.Unlock()
	}
}

func (g *Gateway) measureLocked(id store.ID) {
	s := g.shares[id]
	if s == nil {
		return
	}
	if export := s.volume.Export(); !shared(export) || export.Capabilities.ProjectQuota {
		return
	}
	if s.monitor == nil {
		ctx, cancel := context.WithCancel(g.ctx)
		running, volume := &monitor{cancel: cancel, done: make(chan struct{})}, s.volume
		s.monitor = running
		g.background.Go(func() {
			defer close(running.done)
			defer cancel()
			g.keepMeasuring(ctx, s, volume)
		})
	}
	s.monitor.wanted = true
}

func (g *Gateway) keepMeasuring(ctx context.Context, s *share, volume *access.Volume) {
	export := volume.Export()
	data, err := export.Backing.Acquire()
	if err == nil {
		for err == nil && g.wanted(s, export) {
			began := time.Now()
			err = g.measure(ctx, s, volume, data.Tree)
			if err == nil && !sleep(ctx, max(measurePause, measurePauseFactor*time.Since(began))) {
				break
			}
		}
		export.Backing.Release()
	}
	if err != nil && ctx.Err() == nil {
		g.Log.Warn("cannot measure a volume that is shared over SMB", "volume", export.Name, "cause", err)
		sleep(ctx, measurePauseFactor*measurePause)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	wanted := s.monitor.wanted
	if s.monitor = nil; wanted && ctx.Err() == nil { // It came into use again while it was being released.
		g.measureLocked(export.ID)
	}
}

// wanted reports whether the volume needs another measurement. The argument export is the one with which the monitor
// opened the volume.
func (g *Gateway) wanted(s *share, export *access.Export) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := s.volume.Export()
	if now.Backing != export.Backing || !s.monitor.wanted && !s.over(now) {
		return false
	}
	s.monitor.wanted = false
	return true
}

func (g *Gateway) measure(ctx context.Context, s *share, volume *access.Volume, t *tree.Tree) error {
	usage, err := t.ScanUsage(ctx)
	if err != nil {
		return err
	}
	space, err := t.Space()
	if err != nil {
		return err
	}
	g.mu.Lock()
	export := volume.Export()
	wasOver := s.over(export)
	s.usage, s.inodes = usage, space.TotalInodes
	over := s.over(export)
	outgrown := over && wasOver && s.full.note(usage)
	err = g.dir.writeSpace(export.ID, space.TotalBytes, space.FreeBytes)
	g.mu.Unlock()
	if over == wasOver && !outgrown {
		return err
	}
	err = errors.Join(err, g.refresh(ctx, volume))
	if over {
		g.mu.Lock()
		deletes := s.full.allowsDeletes(export)
		g.mu.Unlock()
		g.OnFull(export.ID, overLimitAdvice(export, usage, deletes))
	}
	return err
}

// overLimitAdvice tells the administrator how to free space in a volume that exceeds a limit. The extra tenth lets
// applications save the files that they have open.
func overLimitAdvice(export *access.Export, used tree.Usage, allowsDeletes bool) string {
	const mebibyte = 1 << 20
	limit, raise := "size", fmt.Sprintf("resize %s %dMiB", export.Name, (used.Bytes+used.Bytes/10)/mebibyte+1)
	if used.Bytes <= export.SizeBytes {
		limit, raise = "inode limit", fmt.Sprintf("set %s --inodes %d", export.Name, used.Inodes+used.Inodes/10)
	}
	if allowsDeletes {
		return fmt.Sprintf("volume %q is over its %s, so SMB clients can read and delete, but not write; "+
			"delete files, or run `stowage volume %s`", export.Name, limit, raise)
	}
	return fmt.Sprintf("volume %q is over its %s, so SMB clients can neither write nor delete; "+
		"run `stowage volume %s`, delete files, and then lower it again if you wish", export.Name, limit, raise)
}

// sleep returns false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

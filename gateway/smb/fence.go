package smb

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/store"
)

const (
	fencePoll = 20 * time.Millisecond
	// closeTimeout is how long a process has to close a share before it is killed, with its other shares.
	closeTimeout = 5 * time.Second
	// unavailableTimeout replaces closeTimeout for a volume that is unavailable. Its pool may be about to get
	// another owner, so Samba must be gone before the appliance releases the pool's lock.
	unavailableTimeout = 500 * time.Millisecond
)

// fence returns once no process is connected to the volume with outdated settings. It asks each such process to
// close the share, and kills those that don't do so in time.
func (g *Gateway) fence(ctx context.Context, volume *access.Volume) error {
	export := volume.Export()
	timeout := g.closeTimeout
	if export.Unavailable != "" {
		timeout = g.unavailableTimeout
	}
	var requests sync.WaitGroup
	defer requests.Wait()
	asked := map[int]time.Time{}
	for {
		stale, err := g.staleConnects(export.ID)
		if err != nil || len(stale) == 0 {
			return err
		}
		for _, m := range stale {
			if since, ok := asked[m.pid]; !ok {
				asked[m.pid] = time.Now()
				requests.Go(func() { g.smbd.closeShare(ctx, m.pid, export.Name) })
			} else if time.Since(since) > timeout && g.smbd.owns(m.pid) {
				_ = syscall.Kill(m.pid, syscall.SIGKILL) // It may just have ended.
			}
		}
		if !sleep(ctx, fencePoll) {
			return fmt.Errorf("smbd process %d still has volume %q open: %w", stale[0].pid, export.Name, ctx.Err())
		}
	}
}

// closeShare reloads the settings first, so that a client that reconnects at once gets the new ones.
func (s *supervisor) closeShare(ctx context.Context, pid int, name string) {
	s.control(ctx, strconv.Itoa(pid), "reload-config")
	s.control(ctx, strconv.Itoa(pid), "close-share", name)
}

func (g *Gateway) staleConnects(id store.ID) ([]connectLog, error) {
	logs, err := g.connectLogs(func(m connectLog) bool { return m.volume == id })
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.DeleteFunc(logs, func(m connectLog) bool {
		current := ""
		if c := g.byAliasLocked(m.alias); c != nil {
			current = c.sections[id].token
		}
		return !slices.ContainsFunc(m.tokens, func(token string) bool { return token != current })
	}), err
}

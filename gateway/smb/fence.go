package smb

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"syscall"
	"time"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/store"
)

const (
	fencePoll = 20 * time.Millisecond
	// closePatience is how long a process has to close a share before it is killed, with its other shares.
	closePatience = 5 * time.Second
)

// fence returns once no process is connected to the volume on terms that are no longer offered.
func (g *Gateway) fence(ctx context.Context, volume *access.Volume) error {
	export := volume.Export()
	asked := map[int]time.Time{}
	for {
		stale, err := g.staleMarks(export.ID)
		if err != nil || len(stale) == 0 {
			return err
		}
		for _, m := range stale {
			pid := strconv.Itoa(m.pid)
			if since, ok := asked[m.pid]; !ok {
				// In this order, so that a client that connects again at once finds the new terms.
				g.smbd.control(ctx, pid, "reload-config")
				g.smbd.control(ctx, pid, "close-share", export.Name)
				asked[m.pid] = time.Now()
			} else if time.Since(since) > g.closePatience && g.smbd.owns(m.pid) {
				_ = syscall.Kill(m.pid, syscall.SIGKILL) // It may just have ended.
			}
		}
		select {
		case <-time.After(fencePoll):
		case <-ctx.Done():
			return fmt.Errorf("smbd process %d still has volume %q open: %w", stale[0].pid, export.Name, ctx.Err())
		}
	}
}

func (g *Gateway) staleMarks(id store.ID) ([]mark, error) {
	marks, err := g.marks(&id)
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.DeleteFunc(marks, func(m mark) bool {
		current := ""
		if c := g.byAliasLocked(m.alias); c != nil {
			current = c.offers[id].token
		}
		return !slices.ContainsFunc(m.tokens, func(token string) bool { return token != current })
	}), err
}

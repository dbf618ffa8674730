package smb

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"stowage.dev/stowage/gateway/access"
)

// plainUserName matches the names that are safe to write into the account files.
var plainUserName = regexp.MustCompile(`^[a-z][a-z0-9._-]*$`)

// signingInUID is the UID that smbstatus shows for a session whose authentication has not ended.
const signingInUID = math.MaxUint32

// currentUsers returns the users that Samba can act as. Without root there are none, since it can't change its IDs.
func (g *Gateway) currentUsers() map[string]access.User {
	users := map[string]access.User{}
	if g.Users == nil || os.Geteuid() != 0 {
		return users
	}
	for _, user := range g.Users() {
		if plainUserName.MatchString(user.Name) && user.UID != 0 && user.UID <= firstUID {
			users[user.Name] = user
		}
	}
	return users
}

// FollowUsers applies [Config.Users]. It returns once no session is left of a user that was changed or deleted.
func (g *Gateway) FollowUsers(ctx context.Context) error {
	g.followingUsers.Lock()
	defer g.followingUsers.Unlock()
	if g.ctx.Err() != nil {
		return nil
	}
	g.mu.Lock()
	old := g.users
	g.users = g.currentUsers()
	for name, user := range old {
		if !user.Equal(g.users[name]) {
			g.outdatedUIDs = append(g.outdatedUIDs, user.UID)
		}
	}
	err := g.writeAccountsLocked()
	for _, c := range g.clients {
		err = errors.Join(err, g.updateClientLocked(c))
	}
	g.mu.Unlock()
	if len(g.outdatedUIDs) == 0 {
		return err
	}
	if endErr := g.endSessions(ctx, g.outdatedUIDs); endErr != nil {
		return errors.Join(err, endErr)
	}
	g.outdatedUIDs = nil
	return err
}

// endSessions ends each process that has a session of one of these users, with the other sessions of its connection.
// The account files must already be up to date. A session that is still signing in may have read the old ones, so
// its process is ended too.
func (g *Gateway) endSessions(ctx context.Context, uids []uint32) error {
	pids, err := g.smbd.processesOf(ctx, append(uids, signingInUID))
	if err != nil {
		g.Log.Warn("restarting smbd, because it can't tell whose sessions to end", "cause", err)
		g.smbd.starting.Lock()
		defer g.smbd.starting.Unlock()
		if g.smbd.group.Load() != 0 {
			g.smbd.restartLocked()
		}
		return nil
	}
	began := time.Now()
	for signal := syscall.SIGTERM; ; {
		if pids = slices.DeleteFunc(pids, func(pid int) bool { return !g.smbd.owns(pid) }); len(pids) == 0 {
			return nil
		}
		for _, pid := range pids {
			_ = syscall.Kill(pid, signal) // It may just have ended.
		}
		if !sleep(ctx, fencePoll) {
			return fmt.Errorf("smbd process %d has not ended: %w", pids[0], ctx.Err())
		}
		if signal = 0; time.Since(began) > g.closeTimeout {
			signal = syscall.SIGKILL
		}
	}
}

// processesOf returns the processes that have a session with one of these UIDs.
func (s *supervisor) processesOf(ctx context.Context, uids []uint32) (pids []int, err error) {
	ctx, cancel := context.WithTimeout(ctx, controlTimeout)
	defer cancel()
	output, err := s.command(ctx, "smbstatus", "--processes", "--numeric").Output()
	if err != nil {
		return nil, fmt.Errorf("smbstatus: %w", err)
	}
	for line := range strings.Lines(string(output)) {
		var pid int
		var uid int64
		if _, err := fmt.Sscan(line, &pid, &uid); err == nil && slices.Contains(uids, uint32(uid)) {
			pids = append(pids, pid)
		}
	}
	return pids, nil
}

package smb

import (
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"time"

	"stowage.dev/stowage/store"
)

//go:embed hook.sh
var hookScript string

// connectLog is what the hook has logged for one smbd process and one volume. Its file has a line with the section's
// token for each tree connect, and a line with a dash for each tree disconnect.
type connectLog struct {
	path   string
	volume store.ID
	pid    int
	alias  netip.Addr
	alive  bool
	lines  int
	tokens []string // The tokens that may still be in use. Empty if the process is not connected.
	since  time.Time
}

// connectLogs reads the logs whose volume, process and alias satisfy wanted, or all logs if wanted is nil.
func (g *Gateway) connectLogs(wanted func(connectLog) bool) ([]connectLog, error) {
	entries, err := os.ReadDir(g.dir.path("connects"))
	if err != nil {
		return nil, fmt.Errorf("list the SMB clients: %w", err)
	}
	var logs []connectLog
	for _, entry := range entries {
		m, ok := parseLogName(entry.Name())
		if !ok || wanted != nil && !wanted(m) {
			continue
		}
		m.path, m.alive = g.dir.path("connects", entry.Name()), g.smbd.owns(m.pid)
		text, err := os.ReadFile(m.path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("list the SMB clients: %w", err)
		}
		lines := strings.Fields(string(text))
		if m.lines = len(lines); m.alive {
			m.tokens = openTokens(lines)
		}
		if info, err := entry.Info(); err == nil {
			m.since = info.ModTime()
		}
		logs = append(logs, m)
	}
	return logs, nil
}

func parseLogName(name string) (m connectLog, ok bool) {
	parts := strings.Split(name, "_")
	if len(parts) != 3 {
		return connectLog{}, false
	}
	var pidErr, aliasErr error
	m.volume, ok = store.ParseID(parts[0])
	m.pid, pidErr = strconv.Atoi(parts[1])
	m.alias, aliasErr = netip.ParseAddr(parts[2])
	return m, ok && pidErr == nil && aliasErr == nil && m.pid > 0
}

// openTokens returns the tokens that were logged since the process last had no tree connect. Any of them may be in use,
// because a disconnect does not say which connect it ends.
func openTokens(lines []string) (tokens []string) {
	open := 0
	for _, line := range lines {
		if line != "-" {
			open++
			tokens = append(tokens, line)
		} else if open--; open <= 0 {
			open, tokens = 0, nil
		}
	}
	return tokens
}

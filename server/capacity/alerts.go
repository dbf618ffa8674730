package capacity

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store"
)

const (
	// A file volume is reported when it has used this percentage of its size or of its inodes.
	volumeAlertPercent = 95
	// slackPercent is how far usage must fall below a threshold for its alert to end, so that it does not flap.
	slackPercent = 2
	// maxScanAge is how old the figures of shared blocks may be for a shortfall to be judged by them.
	maxScanAge = 10 * time.Second
)

// alertState holds the alerts that are active.
type alertState struct {
	bytesLevel, inodesLevel int    // The highest threshold that the filesystem has passed, or zero.
	shortfall               Amount // What the pool lacks for every volume to fill its limit.
	shortfallRaised         bool
	volumes                 map[store.ID]Alert
	unsent                  []Alert
}

// Alerts returns the shortages that last, in no order.
func (l *Ledger) Alerts() []Alert {
	l.mu.Lock()
	defer l.mu.Unlock()
	alerts := slices.Collect(maps.Values(l.alerts.volumes))
	if l.alerts.bytesLevel > 0 {
		alerts = append(alerts, l.bytesAlertLocked())
	}
	if l.alerts.inodesLevel > 0 {
		alerts = append(alerts, l.inodesAlertLocked())
	}
	if !l.alerts.shortfall.isZero() {
		alerts = append(alerts, l.shortfallAlertLocked())
	}
	return alerts
}

// raiseAlerts reports the alerts that have begun since the last call.
func (l *Ledger) raiseAlerts() {
	l.mu.Lock()
	a, space := &l.alerts, l.spaceLocked()
	begun := a.unsent
	if passThreshold(&a.bytesLevel, space.PercentUsed()) {
		begun = append(begun, l.bytesAlertLocked())
	}
	if passThreshold(&a.inodesLevel, space.PercentInodesUsed()) {
		begun = append(begun, l.inodesAlertLocked())
	}
	if !a.shortfall.isZero() && !a.shortfallRaised {
		begun = append(begun, l.shortfallAlertLocked())
	}
	a.unsent, a.shortfallRaised = nil, !a.shortfall.isZero()
	l.mu.Unlock()
	for _, alert := range begun {
		l.onAlert(alert)
	}
}

// passThreshold sets level to the highest threshold that percent has passed, and reports whether it rose.
func passThreshold(level *int, percent int) bool {
	before := *level
	*level = 0
	for _, threshold := range []int{api.PoolWarningPercent, api.PoolErrorPercent} {
		if percent >= threshold || before >= threshold && percent >= threshold-slackPercent {
			*level = threshold
		}
	}
	return *level > before
}

func fillingAlert(level int, message string) Alert {
	if level == api.PoolErrorPercent {
		return Alert{Kind: "pool.filling", Severity: api.SeverityError, Message: message}
	}
	return Alert{Kind: "pool.filling", Severity: api.SeverityWarning, Message: message}
}

func (l *Ledger) bytesAlertLocked() Alert {
	space, ways := l.spaceLocked(), []string{"grow it"}
	if space.TrashBytes >= minEvictionBytes {
		ways = append(ways, fmt.Sprintf("purge the trash (%s)", api.FormatSize(space.TrashBytes)))
	}
	if space.SnapshotBytes >= minEvictionBytes {
		ways = append(ways, fmt.Sprintf("delete snapshots (%s)", api.FormatSize(space.SnapshotBytes)))
	}
	return fillingAlert(l.alerts.bytesLevel, fmt.Sprintf("pool %q is %d%% full, with %s free; %s", l.pool,
		space.PercentUsed(), api.FormatSize(space.FreeBytes), list(append(ways, "delete and purge volumes"), "or")))
}

func (l *Ledger) inodesAlertLocked() Alert {
	return fillingAlert(l.alerts.inodesLevel, fmt.Sprintf(
		"pool %q has used %d%% of its inodes, with %d free; grow it, delete files or snapshots, or purge the trash",
		l.pool, l.spaceLocked().PercentInodesUsed(), l.fs.FreeInodes))
}

// checkShortfallLocked finds out whether a pool that guarantees its volumes' limits can still meet them. Using up
// the margin is not a shortfall. The figures must be fresh.
func (l *Ledger) checkShortfallLocked() {
	if l.overcommit > 1 {
		l.alerts.shortfall = Amount{}
		return
	}
	// What a copy has written is counted twice until the copy ends, and so are new blocks until they are scanned.
	s := &l.sharing
	scanIsOld := (s.stale || s.running != nil) && time.Since(s.ended) > maxScanAge
	if l.copies > 0 || l.fs.Reflinks && scanIsOld {
		return
	}
	needed := l.totals.reserved().plus(Amount{Bytes: l.inodeBytesLocked()})
	l.alerts.shortfall = needed.over(l.fs.free().plus(l.evictableLocked()).plus(l.awaitedLocked()))
}

func (l *Ledger) shortfallAlertLocked() Alert {
	remedy := "remove other programs' files from its filesystem"
	if l.alerts.shortfall.Bytes == 0 {
		remedy += ", give volumes a lower --inodes"
	}
	return Alert{Kind: "pool.overcommitted", Severity: api.SeverityError, Message: fmt.Sprintf(
		"pool %q no longer guarantees that every volume can be filled, since it is %s short; "+
			"%s, delete snapshots or volumes, or grow it", l.pool, l.spaceLocked().Shortfall(), remedy)}
}

// checkVolumeLocked starts or ends the alert for a file volume that is nearly full. A full disk image is normal.
func (l *Ledger) checkVolumeLocked(item Item) {
	_, active := l.alerts.volumes[item.ID]
	percent := float64(volumeAlertPercent)
	if active {
		percent -= slackPercent
	}
	alert := Alert{Kind: "volume.filling", Severity: api.SeverityWarning, Volume: item.ID}
	switch {
	case item.Kind == Trashed || item.Kind == Removing || item.Limit.Bytes == 0 || item.Used.Inodes == 0:
	case item.Used.Bytes >= scale(item.Limit.Bytes, percent/100):
		alert.Message = fmt.Sprintf("volume %q is nearly full, with %s of %s used; delete files, or resize it",
			item.Name, api.FormatSize(item.Used.Bytes), api.FormatSize(item.Limit.Bytes))
	case item.Limit.Inodes > 0 && item.Used.Inodes >= scale(item.Limit.Inodes, percent/100):
		alert.Message = fmt.Sprintf("volume %q has used %d of its %d inodes; delete files, or raise its inode limit",
			item.Name, item.Used.Inodes, item.Limit.Inodes)
	}
	if alert.Message == "" {
		delete(l.alerts.volumes, item.ID)
		return
	}
	if l.alerts.volumes[item.ID] = alert; !active {
		l.alerts.unsent = append(l.alerts.unsent, alert)
	}
}

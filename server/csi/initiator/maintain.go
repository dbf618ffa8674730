package initiator

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"stowage.dev/stowage/server/csi/host"
)

const (
	maintenanceInterval = 5 * time.Second
	// staleRecordAge is how long a node record may exist without a session. It allows for a login that another
	// plugin process has begun, as during an upgrade.
	staleRecordAge = time.Minute
)

// Maintain restores the sessions' timeouts and removes stale node records, until ctx ends.
func (i *Initiator) Maintain(ctx context.Context) {
	var lastRemoval time.Time
	for ticks := time.Tick(maintenanceInterval); ; {
		for _, session := range sessions() {
			i.RestoreTimeout(session)
		}
		if time.Since(lastRemoval) >= staleRecordAge {
			lastRemoval = time.Now()
			if err := i.removeStaleRecords(); err != nil {
				i.Log.Warn("stale iSCSI node records could not be removed", "error", err)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}

// RestoreTimeout makes the I/O of one of the driver's sessions wait for the appliance again.
//
// multipathd sets a session's recovery_tmo to its own fast_io_fail_tmo, 5 s by default, whenever it loads the map.
// The driver's sessions have no second path to fail over to, so the pod would get I/O errors instead of a pause.
func (i *Initiator) RestoreTimeout(s Session) {
	if timeout := attribute(s.dir(), "recovery_tmo"); timeout == "" || timeout == replacementTimeout {
		return
	}
	var ours bool
	err := i.iscsid().Do(func() error {
		ours = slices.ContainsFunc(records(targetPrefix+s.VolumeID), isDriverRecord)
		return nil
	})
	if ours {
		err = os.WriteFile(filepath.Join(s.dir(), "recovery_tmo"), []byte(replacementTimeout), 0)
	}
	if err != nil {
		i.Log.Warn("the iSCSI timeout could not be restored, so an outage may cause I/O errors",
			"volume", s.VolumeID, "error", err)
	}
}

// removeStaleRecords removes the driver's node records that have no session, and with them their CHAP secrets.
// A node that loses power leaves them behind, and the kubelet never unstages a volume whose pod has moved away.
func (i *Initiator) removeStaleRecords() error {
	if !i.recordsMu.TryLock() {
		return nil // A login is in progress. Waiting for it would block other logins, so leave this to the next pass.
	}
	defer i.recordsMu.Unlock()
	namespace := i.iscsid()
	targets, err := oldDriverRecords(namespace)
	for _, session := range sessions() {
		delete(targets, targetPrefix+session.VolumeID)
	}
	for target := range targets {
		i.Log.Info("removing a stale iSCSI node record", "target", target)
		err = errors.Join(err, deleteRecords(namespace, target))
	}
	return err
}

// oldDriverRecords returns the set of targets whose node records were all written by the driver, and not recently.
func oldDriverRecords(namespace host.Namespace) (map[string]bool, error) {
	mustStay := func(file string) bool {
		info, err := os.Stat(file)
		// A clock that was reset by the power cut puts the record in the future.
		return err != nil || time.Since(info.ModTime()).Abs() < staleRecordAge || !isDriverRecord(file)
	}
	targets := map[string]bool{}
	err := namespace.Do(func() error {
		for _, database := range databases {
			entries, _ := os.ReadDir(database)
			for _, entry := range entries {
				if !strings.HasPrefix(entry.Name(), targetPrefix) {
					continue
				}
				if files := records(entry.Name()); len(files) > 0 && !slices.ContainsFunc(files, mustStay) {
					targets[entry.Name()] = true
				}
			}
		}
		return nil
	})
	return targets, err
}

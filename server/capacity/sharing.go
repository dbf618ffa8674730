package capacity

import (
	"cmp"
	"context"
	"slices"
	"time"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/extents"
)

// scanPolicy limits the time that goes into scans, which visit every file of a file volume.
type scanPolicy struct {
	cheap      time.Duration // A scan that took less than this may be repeated at once.
	restFactor time.Duration // Any other is followed by a pause this many times as long.
	wait       time.Duration // How long the caller waits for the result.
}

// smallScanVisits is the number of files and extents below which a scan may be repeated at once, however long a busy
// machine took for it.
const smallScanVisits = 200

var (
	// listingScan comes before a listing, which clients may repeat at any rate.
	listingScan = scanPolicy{restFactor: 50, wait: time.Second}
	routineScan = scanPolicy{cheap: 50 * time.Millisecond, restFactor: 50, wait: time.Second}
	// urgentScan comes before a refusal or an eviction.
	urgentScan = scanPolicy{cheap: 2 * time.Second, restFactor: 1, wait: 10 * time.Second}
)

// sharingState is what is known about blocks that several items share.
type sharingState struct {
	snapshotBytes int64  // Shared blocks that a snapshot holds, and no volume outside the trash.
	trashBytes    int64  // Shared blocks that only deleted volumes hold.
	generation    uint64 // Raised when an item changes its kind or goes, which outdates those two figures.

	stale   bool          // Something has changed since the last scan began.
	running chan struct{} // Closed when the scan that is running ends. Nil if there is none.
	began   time.Time     // When the latest scan began.
	ended   time.Time     // When the latest complete scan ended.
	took    time.Duration
	visits  int64 // The work of the latest scan: see [extents.Scanner.Visits].
}

// regroup notes that an entry is about to enter or leave the trash, or the pool.
func (s *sharingState) regroup(e *entry) {
	if e.Used.Bytes == 0 {
		return
	}
	if e.sharesInTrash {
		s.trashBytes, e.sharesInTrash = 0, false
	}
	s.stale = true
	s.generation++
}

// needsScanLocked reports whether some of an entry's blocks are not known to be exclusive. That is never known of an
// item with hard links, since any later item may have linked to its files.
func (l *Ledger) needsScanLocked(e *entry) bool {
	if e.Kind == External || e.Kind == Removing || e.Used.isZero() {
		return false
	}
	return e.HardLinked || l.fs.Reflinks && l.exclusiveLocked(e).Bytes < e.Used.Bytes
}

// RefreshSharing brings [Ledger.ExclusiveBytes] up to date, if that takes little work. Otherwise a scan in the
// background does so later.
func (l *Ledger) RefreshSharing(ctx context.Context) {
	if l.readFilesystem() == nil {
		l.scan(ctx, listingScan)
	}
}

// scanTarget is an entry as it was when a scan began.
type scanTarget struct {
	entry      *entry
	item       Item
	generation uint64
}

// scan measures the shared blocks if they may have changed and the policy allows. It reports whether it waited.
func (l *Ledger) scan(ctx context.Context, policy scanPolicy) (waited bool) {
	ctx, cancel := context.WithTimeout(ctx, policy.wait)
	defer cancel()
	for {
		done, isOurs := l.startScan(policy)
		if done == nil || l.scanIsSlow(policy) {
			return waited
		}
		select {
		case <-done:
			if waited = true; isOurs {
				return true
			}
		case <-ctx.Done():
			return true
		}
	}
}

// scanIsSlow reports whether the scan that is running will probably outlast the caller's wait.
func (l *Ledger) scanIsSlow(policy scanPolicy) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := &l.sharing
	wasSlow := s.visits >= smallScanVisits && s.took > policy.wait
	return s.running != nil && (wasSlow || time.Since(s.began) > policy.wait)
}

// startScan returns the channel of the scan that is running, if any, and whether this call started it.
func (l *Ledger) startScan(policy scanPolicy) (done <-chan struct{}, started bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := &l.sharing
	if s.running != nil {
		return s.running, false
	}
	// A filesystem drops the references of a deleted file in the background, so one scan may come too early.
	stale := s.stale || s.began.Before(l.freeing.removedAt.Add(freeingTime))
	cheap := s.visits < smallScanVisits || s.took < policy.cheap
	if !stale || !cheap && time.Since(s.ended) < s.took*policy.restFactor {
		return nil, false
	}
	var targets []scanTarget
	for _, e := range l.entries {
		if l.needsScanLocked(e) {
			targets = append(targets, scanTarget{e, e.Item, e.generation})
		}
	}
	if s.stale = false; len(targets) == 0 {
		s.snapshotBytes, s.trashBytes = 0, 0
		return nil, false
	}
	s.running, s.began = make(chan struct{}), time.Now()
	go l.runScan(targets, extents.NewScanner(l.fs.Reflinks), s.generation)
	return s.running, true
}

func (l *Ledger) runScan(targets []scanTarget, scanner *extents.Scanner, generation uint64) {
	complete := true
	// Each result counts as soon as it is there, so the items with the fewest files go first.
	slices.SortFunc(targets, func(a, b scanTarget) int { return cmp.Compare(a.item.Used.Inodes, b.item.Used.Inodes) })
	var volumes, snapshots, kept extents.Union
	var trash []*entry
	var trashSets []extents.Set
	byVolume := siblingSets{}
	for _, target := range targets {
		shared, err := l.scanOne(scanner, target)
		complete = complete && err == nil
		switch target.item.Kind {
		case Trashed:
			trash, trashSets = append(trash, target.entry), append(trashSets, shared)
			continue
		case Snapshot:
			snapshots.Add(shared)
			byVolume.add(target, shared)
		default:
			volumes.Add(shared)
		}
		kept.Add(shared)
	}
	inVolumes := volumes.Set()
	snapshotBytes, parts := snapshots.Set().Without(inVolumes).Bytes(), byVolume.parts(inVolumes)
	onlyInTrash := extents.Repeated(trashSets).Without(kept.Set())
	sharesInTrash := make([]bool, len(trash))
	for i, set := range trashSets {
		sharesInTrash[i] = set.Bytes()-set.Without(onlyInTrash).Bytes() >= minEvictionBytes
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	s := &l.sharing
	s.snapshotBytes, s.stale = snapshotBytes, s.stale || !complete
	for e, bytes := range parts {
		e.sharedPartBytes = bytes
	}
	if complete && generation == s.generation {
		s.trashBytes = 0
		if slices.Contains(sharesInTrash, true) {
			s.trashBytes = onlyInTrash.Bytes()
		}
		for i, e := range trash {
			e.sharesInTrash = sharesInTrash[i]
		}
	}
	close(s.running)
	s.running, s.ended, s.took, s.visits = nil, time.Now(), time.Since(s.began), scanner.Visits()
}

// siblingSets gathers the shared blocks of each volume's snapshots, by the volume's ID.
type siblingSets map[store.ID]*siblings

type siblings struct {
	entries []*entry
	shared  extents.Union
}

func (s siblingSets) add(snapshot scanTarget, shared extents.Set) {
	group := cmp.Or(s[snapshot.item.Of], new(siblings))
	group.entries, s[snapshot.item.Of] = append(group.entries, snapshot.entry), group
	group.shared.Add(shared)
}

// parts divides the blocks that no volume holds among the snapshots of each volume.
func (s siblingSets) parts(inVolumes extents.Set) map[*entry]int64 {
	parts := map[*entry]int64{}
	for _, group := range s {
		bytes := group.shared.Set().Without(inVolumes).Bytes()
		for _, e := range group.entries {
			parts[e] = bytes / int64(len(group.entries))
		}
	}
	return parts
}

// scanOne corrects the exclusive bytes of one entry, and returns its shared blocks.
func (l *Ledger) scanOne(scanner *extents.Scanner, target scanTarget) (extents.Set, error) {
	path, err := l.storage.Path(target.item.ID)
	if err != nil {
		return extents.Set{}, err
	}
	usage, err := scanner.Measure(l.life, path)
	if err != nil {
		return extents.Set{}, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if e := target.entry; e.copies == 0 && e.generation == target.generation {
		l.remeasureLocked(e, func() {
			e.exclusiveBytes, e.scanned = max(0, min(usage.ExclusiveBytes, e.Used.Bytes-usage.SharedBytes)), true
			e.sharedInodes = usage.SharedInodes
		})
	}
	return usage.Shared, nil
}

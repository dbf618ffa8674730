package capacity

import (
	"context"
	"fmt"
	"slices"
	"sort"
	"strings"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store"
)

// Request describes a change that needs space. These are the usual ones:
//
//	create, grow, undelete   Volume, Limit
//	snapshot                 Copy, or with reflinks Shares
//	clone                    Volume, Limit, and Copy or Shares
//	restore                  Volume, and Copy or Shares
type Request struct {
	Subject string // Begins the message of a refusal, as in `volume "db"`.
	Advice  string // A further way out for that message, as in "choose another pool with --pool". May be empty.

	// Volume is the volume that is provisioned, or that the copy is written to. It need not exist yet. Nothing else
	// may write to it during a copy, so the copy can use the part of its limit that it has not allocated.
	Volume store.ID
	// Limit is the volume's size and inode limit after the change. Zero leaves them as they are.
	Limit Amount
	// MinInodes, if set, lets the Ledger grant fewer inodes than Limit has, down to this many, on a pool that is
	// short of them. [Reservation.Limit] has the result.
	MinInodes int64

	// Copy is the data that will be written, without what will be reflinked or hard-linked.
	Copy Amount
	// Shares is the item whose blocks the copy will share, if any.
	Shares store.ID
}

func (r Request) isCopy() bool { return !r.Copy.isZero() || r.Shares != store.ID{} }

// Reservation holds space for an admitted request until it is released.
type Reservation struct {
	ledger  *Ledger
	request Request

	// Guarded by Ledger.mu.
	volume   *entry   // Nil if the request names none.
	sharers  []*entry // Those whose count of copies it has raised.
	extra    Amount   // The part of the copy that the volume's limit does not cover.
	released bool
}

// Reserve admits a request, or refuses it with [api.CodeNoSpace]. It evicts nothing. Release the reservation once
// the outcome has been recorded with [Ledger.Put], or the change has been given up. A volume can have only one
// reservation at a time.
func (l *Ledger) Reserve(ctx context.Context, request Request) (*Reservation, error) {
	r := &Reservation{ledger: l}
	err := l.decide(ctx, func(fresh bool) error {
		r.request = request
		return r.admitLocked(fresh)
	})
	if err != nil {
		return nil, err
	}
	return r, nil
}

// Check returns the refusal that Reserve would give if all the requests were made, one after the other.
// It reserves nothing.
func (l *Ledger) Check(ctx context.Context, requests ...Request) error {
	return l.decide(ctx, func(fresh bool) error {
		for _, request := range requests {
			r := &Reservation{ledger: l, request: request}
			if err := r.admitLocked(fresh); err != nil {
				return err
			}
			defer r.undoLocked()
		}
		return nil
	})
}

// IsNegligible reports whether reserving an amount would take so little of what nothing else has a claim on, and none
// of the trash, that a closer estimate is not worth its cost.
func (l *Ledger) IsNegligible(amount Amount) bool {
	const share = 4
	l.mu.Lock()
	defer l.mu.Unlock()
	spare := l.unallocatedLocked().minus(l.evictableLocked()).minus(l.totals.reserved()).minus(l.totals.copying)
	return amount.Bytes <= max(0, spare.Bytes)/share && amount.Inodes <= spare.Inodes/share
}

// Resume reserves space without a check, for a copy that was admitted before a restart.
func (l *Ledger) Resume(request Request) *Reservation {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := &Reservation{ledger: l, request: request}
	r.applyLocked()
	return r
}

// Confirm checks a copy of a volume in use again, once its point in time is fixed, since clients may have written
// more after Reserve. The argument replaces the request's Copy. After a refusal, give the copy up and call Release.
func (r *Reservation) Confirm(ctx context.Context, copy Amount) error {
	if r.request.Shares == (store.ID{}) && copy.over(r.request.Copy.plus(writeOverhead)).isZero() {
		return nil
	}
	return r.ledger.decide(ctx, func(fresh bool) error {
		r.undoLocked()
		r.request.Copy, r.request.MinInodes = copy, 0
		err := r.admitLocked(fresh)
		if err != nil {
			r.applyLocked()
		}
		return err
	})
}

// Limit returns the size and the inode limit that were granted.
func (r *Reservation) Limit() Amount { return r.request.Limit }

// Release ends the reservation. It may be called more than once, and on nil.
func (r *Reservation) Release() {
	if r == nil {
		return
	}
	l := r.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.released {
		return
	}
	r.released = true
	for _, e := range r.sharers {
		e.exclusiveBytes, e.scanned = 0, false
		e.generation++
		l.sharing.stale = true
	}
	r.undoLocked()
	l.consumeLocked(r.request.Copy)
}

// applyLocked enters the request in the totals.
func (r *Reservation) applyLocked() {
	l, request := r.ledger, r.request
	r.volume, r.sharers, r.extra = nil, nil, request.Copy
	if request.Volume != (store.ID{}) {
		e := l.entryLocked(request.Volume)
		if !e.listed {
			e.scanned = true // It starts empty.
		}
		if e.Kind == Trashed {
			l.sharing.regroup(e)
		}
		l.changeLocked(e, func() { e.reservedLimit = request.Limit })
		r.volume, r.extra = e, request.Copy.over(e.limit().over(l.exclusiveLocked(e)))
	}
	r.extra.Bytes += r.extra.Inodes * l.fs.BytesPerInode
	if request.Shares != (store.ID{}) {
		r.sharers = slices.DeleteFunc([]*entry{l.entries[request.Shares], r.volume}, func(e *entry) bool {
			return e == nil
		})
	}
	for _, e := range r.sharers {
		l.changeLocked(e, func() { e.copies++ })
	}
	l.totals.copying, l.totals.copyingExtra = l.totals.copying.plus(request.Copy), l.totals.copyingExtra.plus(r.extra)
	if request.isCopy() {
		l.copies++
	}
}

// undoLocked reverses applyLocked.
func (r *Reservation) undoLocked() {
	l := r.ledger
	if r.request.isCopy() {
		l.copies--
	}
	l.totals.copying = l.totals.copying.minus(r.request.Copy)
	l.totals.copyingExtra = l.totals.copyingExtra.minus(r.extra)
	for _, e := range r.sharers {
		l.changeLocked(e, func() { e.copies-- })
	}
	if e := r.volume; e != nil {
		l.changeLocked(e, func() { e.reservedLimit = Amount{} })
		if !e.listed && l.entries[e.ID] == e {
			delete(l.entries, e.ID)
		}
	}
}

// admitLocked applies the request if it fits. Only with fresh figures does it grant fewer inodes than were asked for.
func (r *Reservation) admitLocked(fresh bool) error {
	request := &r.request
	if request.MinInodes == 0 {
		return r.tryLocked()
	}
	most := max(request.MinInodes, r.fairInodesLocked())
	if most < request.Limit.Inodes && !fresh {
		return errStale
	}
	request.Limit.Inodes = min(request.Limit.Inodes, most)
	if err := r.tryLocked(); err == nil || !fresh {
		return err
	}
	most = request.Limit.Inodes
	fewer := sort.Search(int(most-request.MinInodes), func(fewer int) bool {
		request.Limit.Inodes = most - int64(fewer)
		if r.tryLocked() != nil {
			return false
		}
		r.undoLocked()
		return true
	})
	request.Limit.Inodes = most - int64(fewer)
	return r.tryLocked()
}

// fairInodesLocked returns the highest inode limit that leaves enough for later volumes. A volume may have as many
// as it asks for while half of the filesystem's inodes stay available, and otherwise gets the same part of the
// available inodes as it takes of the available bytes.
func (r *Reservation) fairInodesLocked() int64 {
	l := r.ledger
	var current Amount
	if e := l.entries[r.request.Volume]; e != nil {
		current = e.limit()
	}
	available := l.availableLocked()
	part := float64(r.request.Limit.Bytes-current.Bytes) / float64(max(1, available.Bytes))
	surplus := available.Inodes - scale(l.fs.TotalInodes, l.overcommit/2)
	return current.Inodes + max(surplus, scale(available.Inodes, min(part, 1)))
}

// tryLocked applies the request, and takes it back if it does not fit. A request is judged only by the resources
// that it takes, so a pool that is short of inodes for its file volumes still accepts a disk.
func (r *Reservation) tryLocked() error {
	l, request := r.ledger, r.request
	target, source := l.entries[request.Volume], l.entries[request.Shares]
	undelete := target != nil && target.Kind == Trashed
	growth := request.Limit
	if target != nil {
		growth = growth.over(target.limit())
	}
	overcommit := l.overcommit
	if growth.isZero() {
		overcommit = 1 // A low overcommit limits the volumes' sizes, not their copies.
	}
	headroom, spare := l.headroomLocked(overcommit), l.unallocatedLocked().minus(l.totals.copying)
	r.applyLocked()
	if undelete && (spare.Bytes <= 0 || spare.Inodes <= 0) {
		return nil // No overcommit would make space on a full pool, and that must not keep data from its owner.
	}

	left := l.headroomLocked(overcommit)
	takesBytes := growth.Bytes > 0 || r.extra.Bytes > 0 || source != nil && source.Kind == Volume ||
		growth.Inodes > 0 && l.fs.BytesPerInode > 0
	// If the inode limits exceed the pool already, as an earlier release let them, refusing a snapshot restores no
	// guarantee. The copy then needs only inodes that are really free.
	takesInodes := growth.Inodes > 0 || r.extra.Inodes > 0 && headroom.Inodes >= 0
	guarded := !growth.isZero() || l.overcommit <= 1
	writes := !growth.isZero() && !undelete || !request.Copy.isZero()
	var short shortage
	switch {
	case guarded && takesBytes && left.Bytes < 0:
		short = shortage{available: headroom.Bytes, needed: headroom.Bytes - left.Bytes}
	case guarded && takesInodes && left.Inodes < 0:
		short = shortage{available: headroom.Inodes, needed: headroom.Inodes - left.Inodes, inodes: true}
	case writes && request.Copy.Bytes >= spare.Bytes:
		short = shortage{available: spare.Bytes, needed: request.Copy.Bytes, physical: true}
	case writes && request.Copy.Inodes >= spare.Inodes:
		short = shortage{available: spare.Inodes, needed: request.Copy.Inodes, physical: true, inodes: true}
	default:
		return nil
	}
	r.undoLocked()
	return l.refusalLocked(request, short)
}

// shortage is the reason for a refusal.
type shortage struct {
	available, needed int64
	inodes            bool // The figures are inodes, not bytes.
	physical          bool // The filesystem itself is too full, so no overcommit would help.
}

func formatInodes(n int64) string { return fmt.Sprintf("%d inodes", n) }

func (l *Ledger) refusalLocked(request Request, short shortage) error {
	format, field := api.FormatSize, "size_bytes"
	provisioned, copying := l.totals.provisioned.Bytes, l.totals.copyingExtra.Bytes
	ways := []string{"grow the pool", "delete snapshots or volumes"}
	if short.inodes {
		format, field = formatInodes, "inode_limit"
		provisioned, copying = l.totals.provisioned.Inodes, l.totals.copyingExtra.Inodes
		ways = append(ways, "give volumes a lower --inodes")
	}
	if !short.physical {
		ways = append(ways, fmt.Sprintf("raise its overcommit with `stowage pool set %s --overcommit`", l.pool))
	}
	if request.Advice != "" {
		ways = append(ways, request.Advice)
	}

	uses := []string{format(provisioned) + " are provisioned"}
	if bytes := l.spaceLocked().SnapshotBytes; bytes > 0 && !short.inodes {
		uses = append(uses, "snapshots hold "+format(bytes))
	}
	if copying > 0 {
		uses = append(uses, "copies under way take "+format(copying))
	}
	if l.sharing.running != nil {
		uses = append(uses, "shared blocks are still being measured")
	}
	uses = append(uses, fmt.Sprintf("%d%% stays free", marginPercent))

	need := "and this needs " + format(short.needed)
	switch {
	case short.needed == 0:
		need = "and this needs some"
	case short.inodes:
	case request.Shares != (store.ID{}) && request.Limit.isZero():
		need += ", so that the volume can still overwrite the blocks that it would share"
	case request.Shares != (store.ID{}) && short.needed > request.Limit.Bytes+writeOverhead.Bytes:
		need += ", so that both volumes can overwrite the blocks that they would share"
	case request.Limit.isZero():
		need += " for a copy of the data"
	}
	problem := api.Errorf(api.CodeNoSpace, "%s: pool %q has %s available, %s (%s); %s", request.Subject, l.pool,
		format(max(0, short.available)), need, list(uses, "and"), list(ways, "or"))
	if request.Limit.isZero() {
		return problem
	}
	return problem.At(field)
}

// list joins two or more phrases, as in "a, b, and c".
func list(phrases []string, conjunction string) string {
	last := len(phrases) - 1
	return strings.Join(phrases[:last], ", ") + ", " + conjunction + " " + phrases[last]
}

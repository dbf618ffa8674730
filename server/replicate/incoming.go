package replicate

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/capacity"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/jobs"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/server/replicate/stream"
	"stowage.dev/stowage/server/replicate/transfer"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/server/snapshots"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/pool"
)

const (
	// abandonAfter is how long a transfer stays open without a call. Its blocks stay until the next one.
	abandonAfter = time.Hour
	// commitWait is how long one call waits for a snapshot to be stored.
	commitWait = 20 * time.Second
	// slackBytes allows for a file volume whose files take more space in this pool than in the source's.
	slackBytes = 64 << 20
)

// incoming is a transfer that a replica is receiving.
type incoming struct {
	id       string
	volume   *catalog.Volume
	begin    api.BeginTransfer
	baseName string
	lastCall atomic.Int64 // In Unix nanoseconds.

	commit sync.Once
	job    *jobs.Job // It stores the snapshot.

	lock     pools.Lock // Guards the rest.
	base     *snapshots.Opened
	receiver *transfer.Receiver // Nil once the transfer has ended.
}

func (in *incoming) isAbandoned() bool {
	return time.Since(time.Unix(0, in.lastCall.Load())) > abandonAfter || !isReplicated(in.volume) ||
		!isReplica(in.volume) || in.volume.Pool.Err() != nil
}

// closeLocked is safe to repeat.
func (in *incoming) closeLocked() {
	if in.receiver != nil {
		_ = in.receiver.Close() // Nothing in its files is trusted later.
		in.base.Close()
		in.receiver = nil
	}
}

func (in *incoming) ended() error {
	return api.Errorf(api.CodePrecondition, "the transfer of %s has ended there; the next one goes on from its data",
		in.volume.Subject().Title)
}

func (r *Receiver) closeTransfers(chosen func(*incoming) bool) {
	var closing []*incoming
	r.mu.Lock()
	maps.DeleteFunc(r.transfers, func(_ store.ID, in *incoming) bool {
		if !chosen(in) {
			return false
		}
		closing = append(closing, in)
		return true
	})
	r.mu.Unlock()
	for _, in := range closing {
		in.lock.Lock()
		in.closeLocked()
		in.lock.Unlock()
	}
}

// maxBytes returns the most that a snapshot of a volume of this size may hold.
func maxBytes(sizeBytes int64) int64 { return 2*sizeBytes + slackBytes }

// Begin begins a transfer, and ends the volume's earlier one.
func (r *Receiver) Begin(ctx context.Context, ref api.ReplicaRef, begin api.BeginTransfer) (api.Transfer, error) {
	v, err := r.volumes.findShared(ref)
	if err != nil {
		return api.Transfer{}, err
	}
	if name, err := api.CleanName("snapshot", "snapshot", begin.Snapshot); err != nil || name != begin.Snapshot ||
		!api.IsOneLine(begin.Caveat) || begin.CreatedAt.IsZero() || begin.GroupSize < 1 {
		return api.Transfer{}, report.Invalid("snapshot", "the snapshot has no valid name, time, caveat or group")
	}
	if size, err := api.CleanVolumeSize(v.Record().Kind().Type(), begin.SizeBytes); err != nil ||
		size != begin.SizeBytes {
		return api.Transfer{}, report.Invalid("size_bytes", "a volume cannot have %d bytes", begin.SizeBytes)
	}
	if err := requireFollower(v, begin.Epoch); err != nil {
		return api.Transfer{}, err
	}
	unlock, err := r.lockIfIdle(ctx, v)
	if err != nil {
		return api.Transfer{}, err
	}
	defer unlock()
	r.closeTransfers(func(in *incoming) bool { return in.volume.ID == v.ID })
	if err := r.grow(ctx, v, begin); err != nil {
		return api.Transfer{}, err
	}
	in := &incoming{id: rand.Text(), volume: v, begin: begin, baseName: stateOf(v).Received, lock: pools.NewLock()}
	if err := r.open(ctx, in); err != nil {
		return api.Transfer{}, explain(ctx, r.volumes.Report, v.Subject(), err)
	}
	in.lastCall.Store(time.Now().UnixNano())
	r.mu.Lock()
	defer r.mu.Unlock()
	r.transfers[v.ID] = in
	return api.Transfer{ID: in.id, Base: in.baseName}, nil
}

// grow gives a replica the size and the inodes that its source has grown to.
func (r *Receiver) grow(ctx context.Context, v *catalog.Volume, begin api.BeginTransfer) error {
	offered, err := readOffered(stateOf(v).Offered)
	if err != nil {
		return err
	}
	if _, err := v.RequireComplete(); err != nil {
		return err
	}
	if old := v.Record(); begin.SizeBytes <= old.SizeBytes && offered.InodeLimit <= old.InodeLimit {
		return requireFollower(v, begin.Epoch)
	}
	return r.volumes.change(ctx, v, func(to *record.Volume, _ *record.Replication) error {
		if to.SizeBytes = max(to.SizeBytes, begin.SizeBytes); offered.InodeLimit > to.InodeLimit {
			if err := to.Kind().SetInodeLimit(to, offered.InodeLimit); err != nil {
				return err
			}
		}
		return requireFollower(v, begin.Epoch)
	})
}

func (r *Receiver) open(ctx context.Context, in *incoming) error {
	onDisk, err := in.volume.Pool.Online()
	if err != nil {
		return err
	}
	dir, err := onDisk.Volumes.TransferDir(in.volume.ID)
	if err != nil {
		return err
	}
	if in.base, err = r.volumes.open(ctx, in.volume, in.baseName); err != nil {
		return err
	}
	if in.receiver, err = transfer.NewReceiver(ctx, dir, in.base.Point, maxBytes(in.begin.SizeBytes)); err != nil {
		in.base.Close()
	}
	return err
}

func (r *Receiver) transfer(ref api.ReplicaRef, id string) (*incoming, error) {
	v, err := r.volumes.findShared(ref)
	if err != nil {
		return nil, err
	}
	r.mu.Lock()
	in := r.transfers[v.ID]
	r.mu.Unlock()
	if in == nil || in.id != id || in.volume != v {
		return nil, (&incoming{volume: v}).ended()
	}
	in.lastCall.Store(time.Now().UnixNano())
	return in, requireFollower(v, in.begin.Epoch)
}

// Part answers a binary call of a transfer. An error ends the transfer.
func (r *Receiver) Part(
	ctx context.Context, ref api.ReplicaRef, id string, part api.TransferPart, frames []byte,
) ([]byte, error) {
	in, err := r.transfer(ref, id)
	if err != nil {
		return nil, err
	}
	v := in.volume
	return pools.Call(ctx, v.Pool, in.lock, v.Subject(), func(context.Context) ([]byte, error) {
		if in.receiver == nil {
			return nil, in.ended()
		}
		reply, err := r.receive(v.Pool.Context(), in, part, frames)
		if err != nil {
			in.closeLocked()
		}
		return reply, explain(ctx, r.volumes.Report, v.Subject(), err)
	})
}

func (r *Receiver) receive(ctx context.Context, in *incoming, part api.TransferPart, frames []byte) ([]byte, error) {
	v := in.volume
	if part == api.TransferIndex {
		return encodeIndex(ctx, in.base)
	}
	reserved, err := r.volumes.Space.Ledger(v.Pool).Reserve(ctx, capacity.Request{
		Subject: v.Subject().Title, Copy: capacity.Amount{Bytes: int64(len(frames))},
	})
	if err != nil {
		return nil, err
	}
	defer reserved.Release()
	reserved.MakeSpace(ctx)
	switch part {
	case api.TransferChanges:
		return in.receiver.Changes(ctx, frames)
	case api.TransferData:
		return nil, in.receiver.Data(ctx, frames)
	}
	return nil, api.Errorf(api.CodeInvalid, "a transfer has no part %.20q", part)
}

func encodeIndex(ctx context.Context, base *snapshots.Opened) (encoded []byte, _ error) {
	if base.Point == nil {
		return nil, nil
	}
	for entry, err := range base.Point.Index(ctx) {
		if err != nil {
			return nil, err
		}
		encoded = stream.AppendEntry(encoded, entry)
	}
	return encoded, nil
}

// Commit stores the snapshot of a transfer, and applies it if its whole group has arrived. It waits only for a while,
// and can be repeated.
func (r *Receiver) Commit(ctx context.Context, ref api.ReplicaRef, id string) (api.Transfer, error) {
	in, err := r.transfer(ref, id)
	if err != nil {
		return api.Transfer{}, err
	}
	v := in.volume
	in.commit.Do(func() {
		group := stateOf(v).Group
		store := func(ctx context.Context, job *jobs.Job) error {
			if err := r.store(ctx, in, group); err != nil {
				return err
			}
			defer r.pruneReceived(ctx, v)
			return r.catchUp(ctx, job, []*catalog.Volume{v})
		}
		in.job = r.groups.start(ctx, group, newTask(kindReceive, "update", []*catalog.Volume{v}, store), false)
	})
	wait, cancel := context.WithTimeout(ctx, commitWait)
	defer cancel()
	switch err = in.job.Wait(wait); {
	case err != nil && wait.Err() != nil:
		return api.Transfer{ID: id}, nil
	case errors.Is(err, jobs.ErrCancelled), errors.Is(err, jobs.ErrInterrupted):
		return api.Transfer{}, in.ended()
	}
	return api.Transfer{ID: id, Done: err == nil}, err
}

// store turns a transfer into a snapshot. The caller holds the lock of the group.
func (r *Receiver) store(ctx context.Context, in *incoming, group string) error {
	in.lock.Lock()
	defer in.lock.Unlock()
	defer in.closeLocked()
	vs, v, state := r.volumes, in.volume, stateOf(in.volume)
	// A working copy that is half updated is finished only for as long as its target is the last received snapshot.
	if in.receiver == nil || state.Received != in.baseName || state.Group != group || state.Target != state.Applied {
		return in.ended()
	}
	if err := requireFollower(v, in.begin.Epoch); err != nil {
		return err
	}
	offered, err := readOffered(state.Offered)
	if err != nil {
		return err
	}
	size := in.receiver.Size()
	received := snapshots.Incoming{
		Base: vs.Catalog.SnapshotNamed(v.ID, in.baseName), Data: pool.Usage{Bytes: size.Bytes, Inodes: size.Entries},
		MaxBytes: maxBytes(in.begin.SizeBytes), Write: in.receiver.Replay,
	}
	received.Record.Snapshot = pool.Snapshot{
		Name: in.begin.Snapshot, SizeBytes: in.begin.SizeBytes, InodeLimit: v.Record().InodeLimit,
		CreatedAt: in.begin.CreatedAt.UTC(),
	}
	received.Record.SnapshotSettings = record.SnapshotSettings{
		Content: offered.Content, Caveat: in.begin.Caveat, Security: offered.Security(), Owner: ownerReceived,
	}
	if err := vs.Snapshots.Receive(quietly(ctx), v, received); err != nil {
		return err
	}
	in.closeLocked()
	if err := vs.update(ctx, v, func(state *record.Replication) {
		state.Received, state.GroupSize = in.begin.Snapshot, in.begin.GroupSize
	}); err != nil {
		return err
	}
	onDisk, err := v.Pool.Online()
	if err != nil {
		return err
	}
	return onDisk.Volumes.RemoveTransferDir(v.ID)
}

package pool

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store/snapshot"
	"stowage.dev/stowage/store/tree"
)

// Progress receives how far a copy has come.
type Progress = func(doneBytes, totalBytes int64)

// Filler creates volume m in a pool with its data, all or nothing, and returns the space that it takes.
// [Volumes.Remove] undoes it.
type Filler func(ctx context.Context, p *Pool, m Manifest, progress Progress) (Usage, error)

// ToSink returns a Filler for a volume of either type. The write function sends all of the data to the sink, as
// [snapshot.Send] does when it has no base. The data is committed only when write has returned nil, whether or not it
// calls Commit.
func ToSink(write func(ctx context.Context, sink snapshot.Sink, progress Progress) error) Filler {
	return func(ctx context.Context, p *Pool, m Manifest, progress Progress) (Usage, error) {
		ctx, cancel := p.guard.during(ctx)
		defer cancel()
		receiver, err := p.Volumes.Receive(m)
		if err != nil {
			return Usage{}, err
		}
		if err = endOfWrite(ctx, write(ctx, uncommitted{receiver}, progress)); err == nil {
			err = receiver.Commit(ctx)
		}
		return receiver.Usage(), errors.Join(err, receiver.Close())
	}
}

// uncommitted wraps a sink and ignores the writer's Commit, so that [ToSink] decides whether to commit.
type uncommitted struct{ snapshot.Sink }

func (uncommitted) Commit(context.Context) error { return nil }

// endOfWrite returns the cause of a cancellation, in place of the error that the cancelled writer returned.
func endOfWrite(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// beginFill returns the empty directory in which a new volume's data is built.
func (vs *Volumes) beginFill(m Manifest) (incoming string, err error) {
	dir, complete, err := vs.begin(m)
	if err != nil {
		return "", err
	} else if complete {
		return "", errorf(ErrExists, "volume %q already has its data", m.Name)
	}
	return vs.makeIncoming(dir, m)
}

// ToDirectory returns a Filler for a file volume whose files another program writes. The write function receives the
// empty directory that becomes the volume's root. It need not sync it, but must have stopped writing when it returns.
func ToDirectory(write func(ctx context.Context, dir string, progress Progress) error) Filler {
	return func(ctx context.Context, p *Pool, m Manifest, progress Progress) (Usage, error) {
		if m.Type != File || m.AdoptedPath != "" {
			return Usage{}, errorf(ErrUnsuitable, "volume %q is not a directory of the pool", m.Name)
		}
		ctx, cancel := p.guard.during(ctx)
		defer cancel()
		incoming, err := p.Volumes.beginFill(m)
		if err != nil {
			return Usage{}, err
		}
		root, err := os.Open(incoming) // Syncfs reports only the errors that occur after this.
		if err != nil {
			return Usage{}, err
		}
		defer root.Close()
		if err := endOfWrite(ctx, write(ctx, incoming, progress)); err != nil {
			return Usage{}, err
		}
		if err := unix.Syncfs(int(root.Fd())); err != nil {
			return Usage{}, os.NewSyscallError("syncfs", err)
		}
		used, err := tree.Measure(ctx, incoming)
		if err != nil {
			return Usage{}, err
		}
		return used, p.Volumes.commit(m, used)
	}
}

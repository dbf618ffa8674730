// Package transfer imports volumes from disk images, tar archives and directories, and exports them as raw images and
// tar archives.
//
// All data passes through a stream, whether it is uploaded or read from a path on the appliance, so that one piece of
// code enforces the limits. Only an image that qemu-img must read at random is a file. A [Source] turns a path into
// such a stream, on the appliance and in the command line alike.
package transfer

import (
	"context"
	"errors"
	"io"
	"sync"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/capacity"
	"stowage.dev/stowage/server/jobs"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/server/snapshots"
	"stowage.dev/stowage/server/volumes"
	"stowage.dev/stowage/store/archive"
	"stowage.dev/stowage/store/diskimage"
)

// Volumes is what transfers need of the volumes.
type Volumes interface {
	Get(ctx context.Context, ref string) (api.Volume, error)
	CreateFilled(ctx context.Context, fill volumes.Fill) (api.Volume, *jobs.Job, error)
	Delete(ctx context.Context, ref string) error
}

// Snapshots is what exports need of the snapshots.
type Snapshots interface {
	Get(ctx context.Context, ref string) (api.Snapshot, error)
	List(ctx context.Context, filter api.SnapshotFilter) (api.Page[api.Snapshot], error)
	Create(ctx context.Context, request api.CreateSnapshot) (api.Snapshot, error)
	Wait(ctx context.Context, ref string) (api.Snapshot, error)
	Open(ctx context.Context, ref string) (*snapshots.Opened, error)
	Delete(ctx context.Context, ref string) error
}

// Config is what a Service works with.
type Config struct {
	Volumes   Volumes
	Snapshots Snapshots
	Pools     *pools.Set
	Jobs      *jobs.Runner
	Report    *report.Reporter
	Ledger    func(*pools.Pool) *capacity.Ledger
	// Quota returns the quota of the caller's scope, or nil.
	Quota func(context.Context) *api.Quota
}

// Service imports and exports volumes. It is safe for concurrent use.
type Service struct {
	config           Config
	imports, exports *slots
	temporary        sync.Map // Its keys are the names of the temporary snapshots that exports are using.
}

// New returns a Service.
func New(config Config) *Service {
	return &Service{config: config, imports: newSlots("imports"), exports: newSlots("exports")}
}

// Explain turns an error that is the fault of a source into the API's. It returns any other unchanged.
func Explain(source string, err error) error {
	switch {
	case errors.Is(err, archive.ErrInvalid), errors.Is(err, diskimage.ErrUnsuitable):
		return api.Errorf(api.CodeInvalid, "%s can't be imported: %v", source, err)
	case errors.Is(err, diskimage.ErrNoProgram):
		return api.Errorf(api.CodePrecondition, "%s can't be imported: %v", source, err)
	}
	return err
}

// Pipe returns a reader of what write writes, and of its error. Closing the reader makes write fail.
func Pipe(write func(io.Writer) error) *io.PipeReader {
	reader, writer := io.Pipe()
	go func() { _ = writer.CloseWithError(write(writer)) }()
	return reader
}

// Counter is a writer that reports how much has passed through it so far.
type Counter struct {
	Report func(bytes int64)
	bytes  int64
}

func (c *Counter) Write(p []byte) (int, error) {
	c.bytes += int64(len(p))
	c.Report(c.bytes)
	return len(p), nil
}

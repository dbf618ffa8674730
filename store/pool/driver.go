package pool

import (
	"context"
	"io/fs"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/lustre"
	"stowage.dev/stowage/store/quota"
	"stowage.dev/stowage/store/snapshot"
)

// Type is the type of a volume.
type Type string

// The types of volume.
const (
	Block Type = "block" // A raw disk image.
	File  Type = "file"  // A directory tree.
)

// driver is everything that differs between the types of volume. The pool's operations are written once, against it.
type driver interface {
	// contentPath returns the path of the image or the directory tree in a data directory.
	contentPath(dataDir string) string
	// dataMode returns the permissions of a new data directory.
	dataMode() fs.FileMode
	// validate checks the fields of a manifest that only this type uses.
	validate(m Manifest) error
	// storedSize returns a volume's size, given its manifest and its content. They differ after an interrupted resize.
	storedSize(m Manifest, content fs.FileInfo) int64

	// usesProject reports whether a volume needs a project ID in a pool that has them.
	usesProject(pool Info) bool
	// projectLimit returns the quota for a volume's project.
	projectLimit(m Manifest) quota.Amount
	// sizeMethod returns what enforces a volume's size. It does no I/O.
	sizeMethod(vs *Volumes, m Manifest) Method

	// initialize durably creates the content of an empty volume in a new data directory.
	initialize(dataDir string, m Manifest) error
	// open opens a volume's content, and sets the fields of o that belong to this type.
	open(o *Opened, m Manifest, capabilities store.Capabilities) (openContent, error)
	// resize gives the content the size in m. The volume may be in use.
	resize(vs *Volumes, m Manifest) error
	// beginCopy fixes the source's point in time, and prepares j to copy it to a new data directory of m.
	beginCopy(j *Job, from Source, to *Volumes, dataDir string, m Manifest) error

	// snapshotStripes returns the Lustre layout for the files of a volume's snapshots.
	snapshotStripes(m Manifest) lustre.Stripes
	// prepareSnapshot prepares j to store a snapshot in a new data directory, and sets j.pending. The previous snapshot
	// may be nil.
	prepareSnapshot(j *Job, ss *Snapshots, m Manifest, dataDir string, previous *Snapshot) error
	// estimateSnapshot returns the most that prepareSnapshot's job would copy.
	estimateSnapshot(ctx context.Context, ss *Snapshots, m Manifest, previous *Snapshot) (Usage, error)

	// openSnapshot opens a complete snapshot for reading.
	openSnapshot(ctx context.Context, ss *Snapshots, s Snapshot) (snapshot.Point, error)
	// snapshotSink returns a sink that stores a snapshot in a new data directory. The base may be nil.
	snapshotSink(ctx context.Context, ss *Snapshots, dataDir string, base *Snapshot) (contentSink, error)
	// volumeSink returns a sink for a volume's data directory, which is new or holds the base of the changes.
	volumeSink(vs *Volumes, dataDir string, m Manifest) (contentSink, error)

	// beginMove prepares to copy an open volume to target, in the new data directory of another pool.
	beginMove(from *Opened, to *Volumes, dataDir string, target Manifest) (mover, error)
}

// openContent is the image or the directory tree of an open volume.
type openContent interface {
	// apply makes a manifest that has just been saved take effect.
	apply(vs *Volumes, m Manifest)
	// Stop fails all further I/O, without waiting.
	Stop(reason error)
	// Close flushes and closes the content.
	Close() error
}

var drivers = map[Type]driver{Block: blockDriver{}, File: fileDriver{}}

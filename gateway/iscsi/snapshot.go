package iscsi

import (
	"syscall"

	"stowage.dev/stowage/gateway/scsi"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/disk"
	"stowage.dev/stowage/store/snapshot"
)

// openSnapshot is open for a snapshot. Its unit has no state that a read-only session can change, so each session has
// its own.
func (s *session) openSnapshot(server *Server, r sessionRequest) error {
	t := r.target
	attachment, err := t.volume.AttachDiskSnapshot(t.snapshot, r.client, r.fence)
	if err != nil {
		return err
	}
	s.attachment = attachment
	unit, err := scsi.NewUnit(server.unitOptions(t, snapshotDevice{attachment.DiskSnapshot}, noReservations{}))
	if err != nil {
		return err
	}
	s.nexus = unit.Connect(r.key().port, noCache{})
	server.options.Logger.Info("iSCSI session began", "volume", t.volume.Export().Name, "snapshot", t.snapshot,
		"initiator", r.client.Name, "address", r.client.Address)
	return nil
}

// snapshotDevice is a [scsi.Device] that reads a snapshot's bands in place. Every read goes to a worker.
type snapshotDevice struct{ *snapshot.Disk }

func (snapshotDevice) Capabilities() store.Capabilities       { return store.Capabilities{} }
func (snapshotDevice) Err() error                             { return nil }
func (snapshotDevice) Flush() error                           { return nil }
func (snapshotDevice) Prefetch(_, _ int64) error              { return nil }
func (snapshotDevice) ReadCached([]byte, int64) bool          { return false }
func (snapshotDevice) WriteAt([]byte, int64) (int, error)     { return 0, syscall.EROFS }
func (snapshotDevice) TryWriteAt([]byte, int64) (bool, error) { return false, syscall.EROFS }
func (snapshotDevice) Discard(_, _ int64) error               { return syscall.EROFS }
func (snapshotDevice) Zero(_, _ int64) error                  { return syscall.EROFS }

// ExtentAt reports the whole disk as allocated, because the unit is not thinly provisioned.
func (d snapshotDevice) ExtentAt(offset int64) (disk.Extent, error) {
	return disk.Extent{LengthBytes: d.Size() - offset, Allocated: true}, nil
}

// noReservations is the [scsi.Record] of a snapshot.
type noReservations struct{}

func (noReservations) Load() ([]byte, error) { return nil, nil }
func (noReservations) Save([]byte) error     { return syscall.EROFS }

// noCache is the [scsi.WriteCache] of a snapshot.
type noCache struct{}

func (noCache) Enabled() bool { return false }
func (noCache) Admit() bool   { return false }
func (noCache) Flushed()      {}
func (noCache) Faulted() bool { return false }

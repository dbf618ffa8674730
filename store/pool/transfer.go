package pool

import (
	"path/filepath"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/tree"
)

// transferName is the directory, in that of a volume, for the data of a snapshot that has not arrived completely.
const transferName = "transfer"

// TransferDir returns a private directory for the data that a volume is receiving, and creates it if it is missing.
// Nothing in it needs to survive a crash. It is removed with the volume.
func (vs *Volumes) TransferDir(id store.ID) (string, error) {
	if err := vs.guard.ready(); err != nil {
		return "", err
	}
	dir := filepath.Join(vs.dir.volumeDir(id), transferName)
	return dir, makeDir(dir, privateDirMode)
}

// RemoveTransferDir removes a volume's [Volumes.TransferDir], if it exists.
func (vs *Volumes) RemoveTransferDir(id store.ID) error {
	if err := vs.guard.ready(); err != nil {
		return err
	}
	return tree.RemoveAll(vs.guard.life, filepath.Join(vs.dir.volumeDir(id), transferName))
}

// ForgetReservations removes the SCSI reservations of a closed volume, which it has from before it became a replica.
func (vs *Volumes) ForgetReservations(id store.ID) error {
	return vs.dir.record(vs.dir.volumeDir(id), reservationsName).remove()
}

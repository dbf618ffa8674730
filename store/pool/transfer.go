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
func (p *Pool) TransferDir(id store.ID) (string, error) {
	if err := p.ready(); err != nil {
		return "", err
	}
	dir := filepath.Join(p.volumeDir(id), transferName)
	return dir, makeDir(dir, privateDirMode)
}

// RemoveTransferDir removes a volume's [Pool.TransferDir], if it exists.
func (p *Pool) RemoveTransferDir(id store.ID) error {
	if err := p.ready(); err != nil {
		return err
	}
	return tree.RemoveAll(p.life, filepath.Join(p.volumeDir(id), transferName))
}

// ForgetReservations removes the SCSI reservations of a closed volume, which it has from before it became a replica.
func (p *Pool) ForgetReservations(id store.ID) error {
	return p.record(p.volumeDir(id), reservationsName).remove()
}

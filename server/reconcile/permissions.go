package reconcile

import (
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/store/pool"
)

// applyPermissions gives a file volume's top directory the owner and the mode that r requires, and clears that work in
// r. Every step that gives a volume new data calls it before the volume is served.
func applyPermissions(r *record.Volume, onDisk *pool.Pool) error {
	if r.Pending&record.PendingPermissions == 0 && !r.Private() {
		return nil
	}
	if err := onDisk.Volumes.ChangeRoot(r.Manifest, r.RootPermissions); err != nil {
		return err
	}
	r.Pending &^= record.PendingPermissions
	return nil
}

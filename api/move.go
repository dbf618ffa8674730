package api

// MoveVolume asks for a volume and its snapshots to be moved to another pool.
type MoveVolume struct {
	Pool string `json:"pool" maxLength:"100" doc:"The name or ID of the pool to move to."`
}

// DrainPool asks for all volumes of a pool to be moved to another.
type DrainPool struct {
	To string `json:"to" maxLength:"100" doc:"The name or ID of the pool to move the volumes to."`
}

// RenameVolume asks for a volume to get another name.
type RenameVolume struct {
	Name string `json:"name" doc:"The new name."`
}

// MoveNotice says what a move means for the clients of a volume of this type.
func MoveNotice(kind VolumeType) string {
	if kind == TypeBlock {
		return "A disk stays in use while it moves. Its writes may slow down near the end, and then pause briefly."
	}
	return "A file volume is copied while it is in use, but switches only once all of its clients have unmounted it. " +
		"Unmount it everywhere when the copy is done, and mount it again after the move."
}

// RenameNotice says what a new name means for the clients of a volume of this type.
func RenameNotice(kind VolumeType) string {
	if kind == TypeBlock {
		return "Its iSCSI target keeps its name, so initiators need no change."
	}
	return "Its NFS path and its SMB share take the new name. NFS mounts go on working, but change /etc/fstab before " +
		"the next mount."
}

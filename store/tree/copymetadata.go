package tree

import "golang.org/x/sys/unix"

// CopyMetadata gives the open file toFD the owner, mode, times, ACLs and extended attributes of fromFD, as a snapshot
// would preserve them. It removes the ACLs and attributes that only toFD has.
func CopyMetadata(toFD, fromFD int) error {
	var old, wanted metadata
	if err := old.read(toFD); err != nil {
		return err
	}
	if err := wanted.read(fromFD); err != nil {
		return err
	}
	for _, attr := range old.xattrs {
		if err := unix.Fremovexattr(toFD, attr.name); err != nil {
			return err
		}
	}
	return wanted.write(toFD)
}

package nfs3

// The programs that a portmapper must know of, and the version of both.
const (
	Program      = nfsProgram
	MountProgram = mountProgram
	Version      = version
)

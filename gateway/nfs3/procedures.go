package nfs3

import (
	"stowage.dev/stowage/gateway/access"
)

// The procedures of RFC 1813, section 3.
const (
	procNull = iota
	procGetattr
	procSetattr
	procLookup
	procAccess
	procReadlink
	procRead
	procWrite
	procCreate
	procMkdir
	procSymlink
	procMknod
	procRemove
	procRmdir
	procRename
	procLink
	procReaddir
	procReaddirplus
	procFsstat
	procFsinfo
	procPathconf
	procCommit
	procCount
)

// procedure says how a call is served.
type procedure struct {
	args func(*request) // Decodes what follows the first handle.

	// Exactly one of these is set.
	results []part               // go-nfs serves the call, and its results start with these parts.
	own     func(*request) error // It is answered here, for the reason beside it.

	failure int  // How many optional attributes follow a status other than NFS3_OK.
	changes bool // It needs a grant to write, and must not be carried out twice.
	brief   bool // It seldom blocks.
}

// part is a piece of a reply from go-nfs.
type part uint8

const (
	fattr3 part = iota
	postOpAttr
	wccData
	nfsFH3
	postOpFH3
)

var (
	made    = []part{postOpFH3, postOpAttr, wccData}
	removed = []part{wccData}
)

var procedures = [procCount]procedure{
	procGetattr:  {args: noArgs, results: []part{fattr3}, brief: true},
	procLookup:   {args: nameArgs, results: []part{nfsFH3, postOpAttr, postOpAttr}, failure: 1, brief: true},
	procReadlink: {args: noArgs, results: []part{postOpAttr}, failure: 1},
	procMkdir:    {args: mkdirArgs, results: made, failure: 2, changes: true},
	procSymlink:  {args: symlinkArgs, results: made, failure: 2, changes: true},
	procRemove:   {args: nameArgs, results: removed, failure: 2, changes: true},
	procRmdir:    {args: nameArgs, results: removed, failure: 2, changes: true},
	procRename:   {args: renameArgs, results: []part{wccData, wccData}, failure: 4, changes: true},
	procFsstat:   {args: noArgs, results: []part{postOpAttr}, failure: 1},

	// go-nfs drops the setuid, setgid and sticky bits, and counts some failures as success.
	procSetattr: {args: setattrArgs, own: setattr, failure: 2, changes: true},
	// go-nfs grants whatever is asked for.
	procAccess: {args: accessArgs, own: checkAccess, failure: 1, brief: true},
	// go-nfs allocates room for the data, up to 16 MiB, and copies it three times.
	procRead: {args: rangeArgs, own: read, failure: 1},
	// go-nfs answers FILE_SYNC, and never syncs.
	procWrite:  {args: writeArgs, own: write, failure: 2, changes: true},
	procCommit: {args: rangeArgs, own: commit, failure: 2},
	// go-nfs truncates a file that exists, races when GUARDED, and has no EXCLUSIVE.
	procCreate: {args: createArgs, own: create, failure: 2, changes: true},
	// go-nfs reports success for a character device that it has not made.
	procMknod: {args: mknodArgs, own: mknod, failure: 2, changes: true},
	// go-nfs decodes the arguments as those of SYMLINK.
	procLink: {args: secondNameArgs, own: link, failure: 3, changes: true},
	// go-nfs reads the whole directory for each page, and its cookies move when names come and go.
	procReaddir:     {args: readdirArgs, own: readdir, failure: 1},
	procReaddirplus: {args: readdirArgs, own: readdir, failure: 1},
	// go-nfs offers transfers of 1 GiB.
	procFsinfo: {args: noArgs, own: fsinfo, failure: 1},
	// go-nfs says that a file can have one link, and that anyone may give a file away.
	procPathconf: {args: noArgs, own: pathconf, failure: 1},
}

func meterOf(proc uint32) access.Op {
	switch proc {
	case procRead:
		return access.OpRead
	case procWrite:
		return access.OpWrite
	case procCommit:
		return access.OpFlush
	}
	return access.OpOther
}

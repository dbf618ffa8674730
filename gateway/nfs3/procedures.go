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
	native  func(*request) error // This package serves the call, for the reason given in the table.

	failure      int  // How many optional attributes follow a status other than NFS3_OK.
	changes      bool // It needs a grant to write, and must not be carried out twice.
	rarelyBlocks bool // See [rpc.Work].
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
	procGetattr:  {args: noArgs, results: []part{fattr3}, rarelyBlocks: true},
	procLookup:   {args: nameArgs, results: []part{nfsFH3, postOpAttr, postOpAttr}, failure: 1, rarelyBlocks: true},
	procReadlink: {args: noArgs, results: []part{postOpAttr}, failure: 1},
	procMkdir:    {args: mkdirArgs, results: made, failure: 2, changes: true},
	procSymlink:  {args: symlinkArgs, results: made, failure: 2, changes: true},
	procRemove:   {args: nameArgs, results: removed, failure: 2, changes: true},
	procRmdir:    {args: nameArgs, results: removed, failure: 2, changes: true},
	procRename:   {args: renameArgs, results: []part{wccData, wccData}, failure: 4, changes: true},
	procFsstat:   {args: noArgs, results: []part{postOpAttr}, failure: 1},

	// go-nfs drops the setuid, setgid and sticky bits, and counts some failures as success.
	procSetattr: {args: setattrArgs, native: setattr, failure: 2, changes: true},
	// go-nfs grants whatever is asked for.
	procAccess: {args: accessArgs, native: checkAccess, failure: 1, rarelyBlocks: true},
	// go-nfs allocates memory for the data, up to 16 MiB, and copies it three times.
	procRead: {args: rangeArgs, native: read, failure: 1},
	// go-nfs answers FILE_SYNC, and never syncs.
	procWrite:  {args: writeArgs, native: write, failure: 2, changes: true},
	procCommit: {args: rangeArgs, native: commit, failure: 2},
	// go-nfs truncates a file that exists, races when GUARDED, and has no EXCLUSIVE.
	procCreate: {args: createArgs, native: create, failure: 2, changes: true},
	// go-nfs reports success for a character device that it has not made.
	procMknod: {args: mknodArgs, native: mknod, failure: 2, changes: true},
	// go-nfs decodes the arguments as those of SYMLINK.
	procLink: {args: secondNameArgs, native: link, failure: 3, changes: true},
	// go-nfs reads the whole directory for each page, and its cookies move when names come and go.
	procReaddir:     {args: readdirArgs, native: readdir, failure: 1},
	procReaddirplus: {args: readdirArgs, native: readdir, failure: 1},
	// go-nfs advertises transfers of 1 GiB.
	procFsinfo: {args: noArgs, native: fsinfo, failure: 1},
	// go-nfs says that a file can have one link, and that anyone may give a file away.
	procPathconf: {args: noArgs, native: pathconf, failure: 1},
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

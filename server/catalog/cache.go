package catalog

import (
	"fmt"

	"stowage.dev/stowage/store/writecache"
)

// CacheStatus returns the last known status of a block volume's write cache. It reads only memory.
func (v *Volume) CacheStatus() writecache.Status {
	onDisk, _ := v.Pool.LastOpened()
	if onDisk == nil {
		return writecache.Status{}
	}
	return onDisk.Volumes.CacheStatus(v.Record().Manifest)
}

// faultProblems describes the volume's faulted initiators, if it has any.
func (v *Volume) faultProblems() []string {
	faults := v.CacheStatus().Faults
	if len(faults) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("%v. A client that has rebooted cannot end its old session, and stays faulted: "+
		"unmount the disk everywhere, and run `stowage volume clear-fault %s`",
		writecache.Explain(faults), v.Record().Name)}
}

package main

import (
	"os"
	"runtime"
	"runtime/debug"
)

const (
	// minThreads is the minimum for GOMAXPROCS. A goroutine that blocks on a disk keeps its scheduler slot (its P)
	// until the runtime notices, and a busy connection keeps one for 10 ms. With spare slots, other goroutines
	// do not wait for those, and the kernel shares out the CPUs.
	minThreads = 32

	// gcPercent is low because a large heap is mostly pooled buffers, which cost a collection nothing. With Go's
	// 100, garbage and buffers of sizes no longer in use would double the heap.
	gcPercent = 25
	// ballastBytes is the size of an unused allocation, the ballast, that makes the heap look larger. Despite the low
	// gcPercent, a small heap is then collected as rarely as with Go's default.
	ballastBytes = 12 << 20
)

// tuneRuntime tunes Go's runtime for serving disks, unless GOMAXPROCS or GOGC is set. The caller must keep the
// ballast alive. The ballast is never written, so it uses no physical memory.
func tuneRuntime() (ballast []byte) {
	if os.Getenv("GOMAXPROCS") == "" && runtime.GOMAXPROCS(0) < minThreads {
		runtime.GOMAXPROCS(minThreads)
	}
	if os.Getenv("GOGC") == "" {
		ballast = make([]byte, ballastBytes)
		debug.SetGCPercent(gcPercent)
	}
	return ballast
}

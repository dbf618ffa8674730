package main

import (
	"os"
	"runtime"
	"runtime/debug"
)

const (
	// minThreads is the least for GOMAXPROCS. A goroutine that waits for a disk keeps its place until the runtime
	// notices, and a busy connection keeps its own for 10 ms. With places to spare, the kernel takes the turns.
	minThreads = 32

	// gcPercent is low because a large heap is mostly pooled buffers, which cost a collection nothing. With Go's
	// 100, garbage and buffers of sizes no longer in use would take as much again.
	gcPercent = 25
	// ballastBytes keeps collections of a small heap as rare as Go's default would.
	ballastBytes = 12 << 20
)

// tuneRuntime suits Go's runtime to serving disks, except where its own variables say otherwise. The caller
// keeps the ballast alive. It is never touched, so it takes no memory.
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

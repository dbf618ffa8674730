package nfs3

import (
	"strings"
	"testing"
	"time"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/gateway/access/accesstest"
	"stowage.dev/stowage/gateway/throttle"
	"stowage.dev/stowage/test/await"
	"stowage.dev/stowage/test/require"
)

// The delayed calls carry more data, and are more, than a connection's account and a volume's workers hold.
func TestDelayedCallsHoldUpNoOtherVolumeAndNoFence(t *testing.T) {
	t.Parallel()
	const reads, writes = 100, 20
	c := start(t, time.Minute)
	c.store.AddTree("other")
	file, neighbour := c.create(c.root, "file"), c.create(c.mount(nfsOK, "/other"), "file")
	const perSecond = 100 << 20
	c.volume.Change(func(e *access.Export) { e.Limits = throttle.Limits{BytesPerSecond: perSecond} })
	c.store.Table.ByID(c.volume.ID).Limiter().Reserve(8 * perSecond)
	data := strings.Repeat("x", 1<<20)
	for range reads {
		c.Send(nfsProc(procRead), encode(file, uint64(0), 256<<10))
	}
	for range writes {
		c.Send(nfsProc(procWrite), encode(file, uint64(0), len(data), 0, data))
	}
	await.Until(t, "the writes are done", func() bool {
		return c.store.Table.ByID(c.volume.ID).Meter().Read(access.OpWrite).Operations == writes
	})
	c.write(nfsOK, neighbour, 2, "at once") // It fails if another call's reply comes first.
	c.volume.Change(func(e *access.Export) { e.Grants = accesstest.Loopback(access.Rights{ReadOnly: true}) })
	c.attr(file)

	c.volume.Unthrottle()
	for range reads + writes {
		_, results := c.Receive()
		require.Equal(t, nfsOK, status(results.Uint32()))
	}
}

func TestALongBacklogMakesTheClientTryAgain(t *testing.T) {
	t.Parallel()
	c := start(t, time.Minute)
	file := c.create(c.root, "file")
	c.volume.Throttle(300)
	c.write(errJukebox, file, 2, "later")
	require.Equal(t, 0, c.attr(file).size)
}

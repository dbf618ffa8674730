package space_test

import (
	"strings"
	"testing"

	"stowage.dev/stowage/api"
	. "stowage.dev/stowage/server/storage/storagetest"
)

// Only a second walk could tell that this snapshot needs less than a full copy.
func TestOnAPoolWithAmpleSpaceAFileSnapshotIsNotEstimated(t *testing.T) {
	a := New(t, MountSmall("default", 64*MiB))
	a.Create(Request("web", api.TypeFile))
	a.Put("web", strings.Repeat("x", int(MiB)))
	v := Got(a.Catalog.Find("web"))(t)
	a.Snapshot("web", "first")
	a.Quiesce()

	ledger := a.Space.Ledger(v.Pool)
	Must(t, ledger.Refresh(a.Ctx))
	v.Lock.Lock()
	defer v.Lock.Unlock()
	from := Got(a.Reconciler.PinVolume(a.Ctx, v))(t)
	defer from.Unpin()
	before := ledger.Space().AvailableBytes
	defer Got(a.Space.ReserveSnapshot(a.Ctx, from, a.Catalog.LatestSnapshot(v)))(t).Release()
	if reserved := before - ledger.Space().AvailableBytes; reserved < MiB*9/10 {
		t.Errorf("only %d bytes were reserved", reserved)
	}
}

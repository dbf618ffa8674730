package move_test

import (
	"bytes"
	"os"
	"sync"
	"testing"
	"time"

	"stowage.dev/stowage/api"
	. "stowage.dev/stowage/server/storage/storagetest"
)

// BenchmarkMovePause moves a disk between two pools in TMPDIR while three clients write at random as fast as they can.
// It reports the longest time in which no write completed.
func BenchmarkMovePause(b *testing.B) {
	sizeBytes := 1024 * MiB
	if testing.Short() {
		sizeBytes = 64 * MiB
	}
	a := New(b, func(a *Appliance) { a.Dir = b.TempDir() })
	a.AddPool("other")
	request := Request("db", api.TypeBlock)
	request.SizeBytes = sizeBytes
	a.Create(request)
	attached := a.Attach("db")
	defer attached.Detach()
	for offset, data := int64(0), bytes.Repeat([]byte("x"), int(MiB)); offset < sizeBytes; offset += MiB {
		Got(attached.Disk.WriteAt(data, offset))(b)
	}
	Must(b, attached.Disk.Flush())

	var mu sync.Mutex
	var last time.Time
	var longest time.Duration
	stop := load(b, attached, func() {
		mu.Lock()
		defer mu.Unlock()
		if !last.IsZero() {
			longest = max(longest, time.Since(last))
		}
		last = time.Now()
	})
	b.SetBytes(sizeBytes)
	for from, to := "default", "other"; b.Loop(); from, to = to, from {
		job := Got(startMove(a, to))(b)
		for ; !job.State.Ended(); time.Sleep(10 * time.Millisecond) {
			job = Got(a.Jobs.Get(a.Ctx, job.ID))(b)
		}
		Must(b, outcome(a, job))
	}
	want := stop()
	Equal(b, bytes.Equal(Got(os.ReadFile(a.Table.ByName("db").Export().Path))(b), want), true)
	b.ReportMetric(float64(longest.Milliseconds()), "pause-ms")
}

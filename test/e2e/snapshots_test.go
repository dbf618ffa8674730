package e2e

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/need"
	"stowage.dev/stowage/test/rig"
)

// onBothKindsOfPool runs test on an appliance whose default pool has reflinks, and on one whose has none.
// Each has a second pool, "default".
func onBothKindsOfPool(t *testing.T, test func(*testing.T, *rig.Appliance)) {
	t.Parallel()
	for name, reflinks := range map[string]bool{"XFS": true, "plain": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := rig.TempDir(t)
			if reflinks {
				dir = rig.MountXFS(t, 1<<30).Dir
			} else {
				rig.Run(t, "mount", "-t", "tmpfs", "-o", "size=1g", "tmpfs", dir)
				t.Cleanup(func() { _, _ = rig.Try("umount", "--lazy", dir) })
			}
			a := rig.Start(t, rig.Options{})
			addDefaultPool(a, "main", dir)
			if found := shown[api.Pool](t, a, "pool", "show", "main").Abilities; found.Reflinks != reflinks {
				t.Fatalf("the probe found %+v", found)
			}
			test(t, a)
		})
	}
}

// Write n of the numbered writer fills a slot with the number of its round. Slots are visited out of order,
// so that a copy which runs from start to end meets both older and newer writes.
const (
	numberedSlots     = 1024
	numberedSlotBytes = 32 << 10
	numberedStride    = 397
	numberedRounds    = 255
)

func offsetOfWrite(n int) int { return n * numberedStride % numberedSlots * numberedSlotBytes }

// startNumberedWriter has qemu-io write until stop is called, and counts the writes that it has seen succeed.
func startNumberedWriter(t *testing.T, url string) (acknowledged *atomic.Int64, stop func()) {
	need.Program(t, "qemu-io")
	var script bytes.Buffer
	for n := range numberedRounds * numberedSlots {
		fmt.Fprintf(&script, "write -P %d %d 4k\n", n/numberedSlots+1, offsetOfWrite(n))
		if n >= numberedSlots && n%16 == 0 {
			script.WriteString("sleep 5\n") // So that it lasts, and leaves the processor to others.
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	writer := exec.CommandContext(ctx, "qemu-io", "-f", "raw", "-t", "writeback", url)
	writer.Stdin = &script
	output, err := writer.StdoutPipe()
	if err == nil {
		err = writer.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	acknowledged, ended := new(atomic.Int64), make(chan struct{})
	go func() {
		defer close(ended)
		for lines := bufio.NewScanner(output); lines.Scan(); {
			if strings.Contains(lines.Text(), "wrote 4096/4096") {
				acknowledged.Add(1)
			}
		}
		_ = writer.Wait() // It is killed.
	}()
	stop = func() { cancel(); <-ended }
	t.Cleanup(stop)
	return acknowledged, stop
}

// numberedPrefix returns how many writes a volume holds, and requires that they are the first so many.
func numberedPrefix(t *testing.T, a *rig.Appliance, name string) int64 {
	t.Helper()
	path := filepath.Join(t.TempDir(), "image")
	rig.Run(t, "qemu-img", "convert", "-f", "raw", iscsiURL(a.Volume(name)), path)
	image, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	writes := 0
	for n := range numberedSlots {
		writes += int(image[offsetOfWrite(n)])
	}
	for n := range numberedSlots {
		round := byte((writes - n + numberedSlots - 1) / numberedSlots)
		if got := image[offsetOfWrite(n):][:4096]; !bytes.Equal(got, bytes.Repeat([]byte{round}, len(got))) {
			t.Fatalf("%s holds %d writes, but slot %d is of round %d and not %d", name, writes, n, got[0], round)
		}
	}
	return int64(writes)
}

func TestADiskSnapshotUnderAWriterIsAnUnbrokenPrefix(t *testing.T) {
	onBothKindsOfPool(t, func(t *testing.T, a *rig.Appliance) {
		createOpen(a, "disk", "--type", "block", "--size", "32MiB")
		acknowledged, stop := startNumberedWriter(t, iscsiURL(a.Volume("disk")))
		rig.Eventually(t, "every slot is written", func() bool { return acknowledged.Load() > numberedSlots })
		before := acknowledged.Load()
		a.CLI("snapshot", "create", "disk@live")
		refusedWith(t, a, "connected", "snapshot", "restore", "disk@live", "--yes")
		createOpen(a, "larger", "--from", "disk@live", "--size", "48MiB", "--pool", "default")
		held := numberedPrefix(t, a, "larger")
		rig.Eventually(t, "the writer is well past the snapshot", func() bool { return acknowledged.Load() > held+100 })
		stop()
		if held < before {
			t.Errorf("the snapshot holds %d writes, and %d had been acknowledged", held, before)
		}

		whenFree(t, a, "snapshot", "restore", "disk@live", "--yes")
		if len(a.Volume("disk").Faults()) == 0 {
			t.Error("the writer was killed without logging out, and the restore has not faulted it")
		}
		a.CLI("volume", "clear-fault", "disk")
		if restored := numberedPrefix(t, a, "disk"); restored != held {
			t.Errorf("the restored disk holds %d writes, and its snapshot %d", restored, held)
		}
		whenFree(t, a, "volume", "delete", "disk", "--yes")
		a.CLI("volume", "purge", "disk", "--yes")
		onDisk(t, a, "larger", "read -P 0 32M 16M")
		if left := shown[[]api.Snapshot](t, a, "snapshot", "list"); len(left) != 1 {
			t.Errorf("after its volume's purge, the snapshots are %+v", left)
		}
	})
}

func TestAFileSnapshotUnderAWriterIsAnUnbrokenPrefix(t *testing.T) {
	onBothKindsOfPool(t, func(t *testing.T, a *rig.Appliance) {
		createOpen(a, "files", "--type", "file", "--size", "256MiB")
		guest := rig.SharedGuest(t, 1)
		dir := mountInGuest(t, guest, a, "files")
		guest.Runf(t, `
			cd %s; mkdir log{0..7} fixed
			echo kept >fixed/note; ln fixed/note fixed/twin; ln -s note fixed/link; truncate --size 64M fixed/holes
			chown 1234:5678 fixed/note; chmod 2750 fixed/note; touch -d 2001-02-03 fixed/note`, dir)
		// Between the logs lies data that takes a while to copy, so that the writer gets ahead of the copy.
		data := filepath.Join(shown[api.Pool](t, a, "pool", "show", "main").Path, "volumes", a.Volume("files").ID,
			"data")
		for n := range 8 {
			bulk := fmt.Sprintf("%s/log%d/bulk", data, n)
			if err := os.WriteFile(bulk, bytes.Repeat([]byte{1}, 4<<20), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		written := func(n int) bool {
			text, _ := os.ReadFile(filepath.Join(data, "log0/numbers"))
			return bytes.Count(text, []byte("\n")) >= n
		}
		wait := guest.Background(t, fmt.Sprintf(`cd %s; /usr/bin/python3 -IS -c '
import os
logs = [os.open(f"log{n}/numbers", os.O_WRONLY | os.O_CREAT | os.O_SYNC) for n in range(8)]
for n in range(200000):
    os.write(logs[n * 3 %% 8], b"%%d\n" %% n)
    if n %% 64 == 0 and os.path.exists("%s.stop"):
        break'`, dir, dir))
		rig.Eventually(t, "the writer is under way", func() bool { return written(5) })
		a.CLI("snapshot", "create", "files@live")
		guest.Runf(t, "touch %s.stop", dir)
		wait()

		createOpen(a, "clone", "--from", "files@live", "--pool", "default")
		guest.Runf(t, `
			cd %s
			count=$(cat log*/numbers | wc -l)
			test $count -gt 32 -a $count -lt $(cat %s/log*/numbers | wc -l)
			sort -n log*/numbers | cmp - <(seq 0 $((count - 1)))
			test "$(stat -c '%%u %%g %%a %%h %%Y' fixed/twin)" = '1234 5678 2750 2 981158400'
			test "$(cat fixed/link) $(stat -c '%%s %%b' fixed/holes)" = 'kept 67108864 0'`,
			mountInGuest(t, guest, a, "clone"), dir)
	})
}

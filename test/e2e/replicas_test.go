package e2e

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/need"
	"stowage.dev/stowage/test/rig"
)

// addPeer makes to a peer of from, as the manual says to.
func addPeer(t *testing.T, from, to *rig.Appliance, name string) {
	token := filepath.Join(rig.TempDir(t), "token")
	must(t, os.WriteFile(token, []byte("\uFEFF"+to.CLI("token", "create", "peer", "--role", "replica")+"\r\n"), 0o600))
	from.CLI("peer", "add", name, to.Server, "--token-file", token, "--peer-ca", filepath.Join(to.DataDir, "ca.crt"))
}

// replicaLoad writes numbered records with real clients: each to the disk "db", and then as a file to "files".
type replicaLoad struct {
	t     *testing.T
	dir   string
	next  atomic.Int64 // The records before this one were acknowledged by both volumes.
	names [1000]string // The file of each record.
}

const recordBytes = 192 << 10

func recordPattern(number int64) byte { return byte(1 + number%255) }

func nfsURL(a *rig.Appliance, path string) string {
	return fmt.Sprintf("nfs://%s/files%s?nfsport=2049&mountport=2049", a.Host, path)
}

func diskCommand(verb string, number int64) string {
	return fmt.Sprintf("%s -q -P %d %d %d", verb, recordPattern(number), number*recordBytes, recordBytes)
}

// start writes to an appliance until a write fails, or until stop is called. It returns after a few records.
func (l *replicaLoad) start(a *rig.Appliance) (stop func()) {
	ctx, cancel := context.WithCancel(l.t.Context())
	disk, done, first := iscsiURL(a.Volume("db")), make(chan struct{}), l.next.Load()
	go func() {
		defer close(done)
		pace := time.NewTicker(100 * time.Millisecond) // It keeps a fast machine from filling the volumes.
		defer pace.Stop()
		for number := first; number < int64(len(l.names)); number++ {
			<-pace.C
			file := filepath.Join(l.dir, "record")
			name := fmt.Sprintf("/%d-from-%d", number, first) // An unacknowledged file may exist.
			if exec.CommandContext(ctx, "qemu-io", "-f", "raw", "-c", diskCommand("write", number),
				disk).Run() != nil ||
				os.WriteFile(file, bytes.Repeat([]byte{recordPattern(number)}, recordBytes), 0o644) != nil ||
				exec.CommandContext(ctx, "nfs-cp", file, nfsURL(a, name)).Run() != nil {
				return
			}
			l.names[number] = name
			l.next.Store(number + 1)
		}
	}()
	l.awaitMore()
	return func() {
		cancel()
		<-done
	}
}

func (l *replicaLoad) awaitMore() {
	l.t.Helper()
	wanted := l.next.Load() + 2
	rig.Eventually(l.t, "the clients write", func() bool { return l.next.Load() >= wanted })
}

// verifyDisk reads the first records back from a disk.
func (l *replicaLoad) verifyDisk(a *rig.Appliance, name string, count int64) {
	l.t.Helper()
	var commands []string
	for number := range count {
		commands = append(commands, diskCommand("read", number))
	}
	onDisk(l.t, a, name, commands...)
}

// verify reads all acknowledged records back from both volumes.
func (l *replicaLoad) verify(a *rig.Appliance) {
	l.t.Helper()
	l.verifyDisk(a, "db", l.next.Load())
	for number := range l.next.Load() {
		got := rig.Run(l.t, "nfs-cat", nfsURL(a, l.names[number]))
		if got != string(bytes.Repeat([]byte{recordPattern(number)}, recordBytes)) {
			l.t.Fatalf("the file %s has other bytes than were written", l.names[number])
		}
	}
}

func awaitReplication(t *testing.T, a *rig.Appliance, role api.ReplicationRole) {
	t.Helper()
	rig.Eventually(t, "both volumes are current as a "+string(role), func() bool {
		page, err := a.Client.Replications(t.Context(), api.Paging{})
		must(t, err)
		return len(page.Items) == 2 && !slices.ContainsFunc(page.Items, func(r api.Replication) bool {
			return r.Role != role || r.State != api.ReplicationCurrent
		})
	})
}

func TestASwitchAForcedPromotionAndAFailbackUnderLoad(t *testing.T) {
	t.Parallel()
	need.Program(t, "qemu-io", "nfs-cp", "nfs-cat")
	a, b := rig.Start(t, rig.Options{}), rig.Start(t, rig.Options{})
	addPeer(t, a, b, "b")
	addPeer(t, b, a, "a")
	createOpen(a, "db", "--type", "block", "--size", "256MiB", "--chap")
	a.Create(api.CreateVolume{
		Name: "files", Type: api.TypeFile, SizeBytes: 256 << 20, Grants: labGrants,
		Protocols: []api.Protocol{api.ProtocolNFS3},
	})
	load := &replicaLoad{t: t, dir: rig.TempDir(t)}
	stop := load.start(a)
	a.CLI("replication", "create", "db", "files", "--to", "b", "--every", "1h")
	refusedWith(t, b, "is a replica", "volume", "resize", "db", "512MiB")

	// A planned switch loses no acknowledged write.
	before := a.Volume("db").ISCSI
	load.awaitMore()
	b.CLI("volume", "promote", "db")
	stop()
	if after := b.Volume("db").ISCSI; after.Target != before.Target || *after.CHAP != *before.CHAP {
		t.Fatalf("the target %s, or its secrets, changed to %s", before.Target, after.Target)
	}
	load.verify(b)
	awaitReplication(t, a, api.ReplicationReplica)

	// The new source is killed under load. Its replica has what the last transfer sent, and nothing of what came later.
	stop = load.start(b)
	synced := load.next.Load()
	b.CLI("replication", "sync", "db")
	load.awaitMore()
	b.Kill()
	stop()
	written := load.next.Swap(synced)
	refusedWith(t, a, "power it off", "volume", "promote", "db")
	told := a.CLI("volume", "promote", "db", "--force")
	for _, words := range []string{`"files" is served with its data of 20`, rig.Network, "Power off"} {
		if !strings.Contains(told, words) {
			t.Errorf("the promotion did not say %q:\n%s", words, told)
		}
	}
	if _, err := rig.Try("qemu-io", "-f", "raw", "-c", "read 0 4k", iscsiURL(a.Volume("db"))); err == nil {
		t.Fatal("an initiator carried on over the older data")
	}
	a.CLI("volume", "clear-fault", "db")
	load.verify(a)
	onDisk(t, a, "db", fmt.Sprintf("read -q -P 0 %d %d", (written-1)*recordBytes, recordBytes))

	// The old source returns, keeps its unsent writes, and takes the volumes back.
	stop = load.start(a)
	b.Start()
	if state := b.Volume("db").State; state == api.StateReady {
		t.Fatal("the old source serves the volume")
	}
	awaitReplication(t, a, api.ReplicationSource)
	b.CLI("volume", "promote", "files")
	stop()
	b.CLI("volume", "clear-fault", "db")
	load.verify(b)
	for _, snapshot := range shown[[]api.Snapshot](t, b, "snapshot", "list", "db") {
		if strings.HasPrefix(snapshot.Name, "unsent-") {
			createOpen(b, "unsent", "--from", "db@"+snapshot.Name)
		}
	}
	load.verifyDisk(b, "unsent", written)
}

func TestTerraformReplication(t *testing.T) {
	t.Parallel()
	a, b := rig.Start(t, rig.Options{}), rig.Start(t, rig.Options{})
	f := newTofu(t, a)
	f.env = append(f.env, "STOWAGE_TOKEN="+a.Token) // Only an administrator may add a peer.
	f.write("main.tf", fmt.Sprintf(`
resource "stowage_peer" "b" {
  name          = "b"
  url           = %q
  token         = %q
  ca            = %q
  max_bandwidth = "20 MiB/s"
}
resource "stowage_volume" "db" {
  name = "db"
  type = "block"
  size = "8MiB"
}
resource "stowage_replication" "db" {
  peer       = stowage_peer.b.name
  volume_ids = [stowage_volume.db.id]
  every      = "60m"
}
resource "stowage_replication" "prod" {
  peer     = stowage_peer.b.name
  selector = "env = prod"
  keep     = { last = 5 }
}`, b.Server, strings.TrimSpace(b.CLI("token", "create", "a", "--role", "replica")), b.CA))
	f.expect(0, "init")
	f.expect(0, tofuApply, "4 added")
	f.expect(0, tofuPlan)
	a.CLI("replication", "create", "db", "--to", "b", "--every", "2h")
	a.CLI("peer", "set", "b", "--max-bandwidth", "0")
	f.expect(0, tofuApply, "0 added, 2 changed")
	f.expect(0, tofuDestroy, "4 destroyed")
	if state := b.Volume("db").State; state != api.StateReplica {
		t.Errorf("the replica is %s", state)
	}
}

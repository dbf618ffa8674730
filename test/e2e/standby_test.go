package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/api/client"
	"stowage.dev/stowage/store/filelock"
	"stowage.dev/stowage/test/fakelustre"
	"stowage.dev/stowage/test/rig"
)

// standbyLoad writes numbered pages to a locked file and to a disk until the file "stop" appears, and then reads them
// all back past the guest's cache. Any error ends it. Linux fails every write under a lock that it has lost.
const standbyLoad = `/usr/bin/python3 -S - $disk $dir/log $dir.stop <<'END'
import _thread, fcntl, mmap, os, sys, time
disk, log, stop = sys.argv[1:]
def page(number): return b"%08d" % number * 512
def load(fd):
    buffer, count = mmap.mmap(-1, 4096), 0
    while not os.path.exists(stop):
        buffer[:] = page(count)
        assert os.pwrite(fd, buffer, count * 4096) == 4096
        count += 1
        time.sleep(0.03)
    for number in range(count):
        assert os.preadv(fd, [buffer], number * 4096) == 4096 and buffer[:] == page(number), f"page {number} is wrong"
    done.append(count)
done = []
sys.unraisablehook = lambda failure: (print(repr(failure.exc_value), flush=True), os._exit(1))
files = [os.open(path, os.O_RDWR | os.O_CREAT | os.O_DIRECT | os.O_DSYNC) for path in (log, disk)]
fcntl.lockf(files[0], fcntl.LOCK_EX)
for fd in files: _thread.start_new_thread(load, (fd,))
while len(done) < 2: time.sleep(0.1)
print("pages verified:", done)
END`

// This runs on the stand-in for Lustre, whose locks are those of the local filesystem under it.
func TestClientsCarryOnThroughTwentyTakeoversByAStandby(t *testing.T) {
	t.Parallel()
	const crashes = 20
	guest := rig.SharedGuest(t, 2)
	lustre := fakelustre.New(t, rig.TempDir(t), fakelustre.Site{Enforced: true})
	options := rig.OnLustre(t, lustre, "flock")
	options.DataDir = filepath.Join(lustre.Dir, "stowage")
	must(t, os.Mkdir(options.DataDir, 0o711))
	pair := newHostPair(t, "load", netip.MustParsePrefix(rig.UnusedAddress(t)+"/24"), options)
	pair.active.Start()
	began := time.Now()
	a := pair.active.Appliance // Its commands reach whichever host is active.
	token := strings.TrimSpace(a.CLI("token", "create", "watcher", "--role", "viewer"))
	watcher, err := client.New(client.Config{Server: a.Server, Token: token, CA: []byte(a.CA)})
	must(t, err)
	defer watcher.Close()

	createDisk(a, "256MiB", "--allow", guest.Address, "--cache", "writeback")
	createOpen(a, "files", "--type", "file", "--size", "256MiB")
	disk := newGuestDisk(t, a, guest)
	disk.attach(t)
	mounted := mountInGuest(t, guest, a, "files")
	disk.run(t, `grep 'write through' /sys/block/${disk#/dev/}/queue/write_cache
		sg_persist -n $disk --out --register --param-sark=a1
		sg_persist -n $disk --out --reserve --param-rk=a1 --prout-type=1`)
	if _, err := os.Stat(filepath.Join(options.DataDir, "inventory.db-wal")); err == nil {
		t.Error("the inventory has a write-ahead log")
	}
	stopLoad := func() { _, _ = guest.Try("touch " + mounted + ".stop") }
	t.Cleanup(stopLoad)
	load := guest.Background(t, disk.script("disk=$(disks) dir="+mounted+"\n"+standbyLoad))

	volumes := filepath.Join(options.DataDir, "pool", "volumes")
	log, image := filepath.Join(volumes, a.Volume("files").ID, "data/log"),
		filepath.Join(volumes, disk.volume.ID, "data/disk.img")
	var untilServing, untilWriting []time.Duration
	var ended time.Time
	takeOver := func(end func()) {
		t.Helper()
		pair.launchStandby()
		end()
		ended = time.Now()
		pair.awaitTakeover(watcher.Info)
		untilServing = append(untilServing, time.Since(ended))
	}
	awaitClients := func() {
		t.Helper()
		awaitGrowth(t, log, image)
		untilWriting = append(untilWriting, time.Since(ended))
		requireLocked(t, log)
	}
	awaitGrowth(t, log, image)

	takeOver(func() { pair.active.Stop() })
	if fenced := pair.fenced(); len(fenced) > 0 || pair.hasAddress(pair.waiting) {
		t.Fatalf("after a clean stop, %v were fenced, or the address stayed behind", fenced)
	}
	awaitClients()
	takeOver(func() {
		pair.setBMC("slow", true) // The active host must give up by itself, and the standby must wait for the fence.
		pair.revokeLock()
		if err := pair.active.AwaitExit(); err == nil || !strings.Contains(pair.active.Log(), "no longer holds") {
			t.Fatalf("without its lock, the active host ended with %v", err)
		}
		if pair.hasAddress(pair.active) || pair.hasAddress(pair.waiting) {
			t.Fatal("a host has the address, though neither may serve")
		}
		pair.setBMC("slow", false)
	})
	awaitClients()
	want := []string{pair.waiting.name, pair.active.name}
	takeOver(func() { // As in a power cut, the clients are not told that their connections have ended.
		rig.Run(t, "ip", "-n", pair.active.name, "link", "set", "eth0", "down")
		pair.active.Kill()
	})
	rig.Run(t, "ip", "-n", pair.waiting.name, "link", "set", "eth0", "up")
	awaitClients()
	// Linux takes 3 s to reconnect, so most of these strike while the clients are still recovering from the last.
	for i := 1; i <= crashes; i++ {
		want = append(want, pair.active.name)
		takeOver(func() { pair.active.Kill() })
		if i%4 == 0 {
			awaitClients()
		}
	}

	stopLoad()
	t.Log(load())
	disk.run(t, "sg_persist -n $disk --read-reservation | grep Key=0xa1")
	if got := pair.fenced(); !slices.Equal(got, want) {
		t.Errorf("these were fenced: %v; want %v", got, want)
	}
	events, err := watcher.Events(t.Context(), api.EventFilter{Paging: api.Paging{Limit: api.MaxPageSize}})
	must(t, err)
	if !slices.ContainsFunc(events.Items, func(e api.Event) bool { return e.Kind == "standby.takeover" }) {
		t.Errorf("no event reports a takeover: %+v", events.Items)
	}
	slices.Sort(untilServing)
	t.Logf("the API answered after %v (median) and %v (worst); both clients wrote again after %v; it all took %v",
		untilServing[len(untilServing)/2], slices.Max(untilServing), untilWriting, time.Since(began))
}

// awaitGrowth waits until each file has grown by enough pages that at least one new write has been acknowledged.
func awaitGrowth(t *testing.T, paths ...string) {
	t.Helper()
	allocatedBytes := func(path string) int64 {
		var stat syscall.Stat_t
		_ = syscall.Stat(path, &stat) // It may not exist yet.
		return stat.Blocks * 512
	}
	before := map[string]int64{}
	for _, path := range paths {
		before[path] = allocatedBytes(path)
	}
	for _, path := range paths {
		rig.Eventually(t, "the guest writes to "+path, func() bool { return allocatedBytes(path) > before[path]+8192 })
	}
}

func requireLocked(t *testing.T, path string) {
	t.Helper()
	file, err := os.Open(path)
	must(t, err)
	defer file.Close()
	if locked, err := filelock.HeldByOther(file); !locked {
		t.Fatalf("the NFS client's lock on %s is gone (%v)", path, err)
	}
}

// This runs on a local filesystem.
func TestAStandbyWhoseFenceFailsStaysOutAndThenAnnouncesItsAddress(t *testing.T) {
	t.Parallel()
	for name, network := range map[string]string{"arp": "", "ndp": "2001:db8:7::"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			floating := netip.MustParsePrefix(rig.UnusedAddress(t) + "/24")
			if network != "" {
				floating = netip.MustParsePrefix(network + "50/64")
			}
			everywhere := []string{"--api", ":8460", "--iscsi", ":3260", "--nfs", ":2049", "--advertise", ""}
			pair := newHostPair(t, name, floating, rig.Options{DataDir: rig.TempDir(t), Args: everywhere})
			if network != "" {
				rig.Run(t, "ip", "address", "replace", network+"1/64", "dev", "lab0", "nodad")
				rig.Run(t, "ip", "-n", pair.active.name, "address", "add", network+"2/64", "dev", "eth0", "nodad")
				rig.Run(t, "ip", "-n", pair.waiting.name, "address", "add", network+"3/64", "dev", "eth0", "nodad")
			}
			testFailedFence(t, pair)
		})
	}
}

func testFailedFence(t *testing.T, pair *hostPair) {
	pair.active.Start()
	a := pair.active.Appliance
	if host := shown[api.Info](t, a, "info").Host; host != a.Host || !mentions(overview(t, a), "No standby") {
		t.Errorf("clients are sent to %s, and the overview says %s", host, overview(t, a))
	}
	pair.launchStandby()
	rig.Eventually(t, "doctor finds the standby", func() bool {
		output, _ := a.TryCLI("doctor")
		return strings.Contains(output, "standing by: "+pair.waiting.name)
	})
	if alarms := overview(t, a); mentions(alarms, "No standby") {
		t.Errorf("the overview says %s", alarms)
	}

	pair.setBMC("broken", true)
	pair.active.Kill()
	rig.Eventually(t, "doctor says why the standby stays out", func() bool {
		_, err := a.TryCLI("doctor")
		return err != nil && mentions(err.Error(), pair.waiting.name, "could not be fenced", "exit status 1")
	})
	rig.Eventually(t, "the killed host's address has expired", func() bool { return !pair.hasAddress(pair.active) })
	if pair.hasAddress(pair.waiting) || !strings.Contains(pair.waiting.Log(), "Unable to establish") {
		t.Fatal("the standby has taken the address, or has not logged the fence command's output")
	}

	// Only an announcement changes a neighbor entry that nothing uses.
	rig.Run(t, "ip", "neighbor", "replace", a.Host, "dev", "lab0", "lladdr", "02:00:00:00:00:99", "nud", "stale")
	hardware := strings.Fields(rig.Run(t, "ip", "-n", pair.waiting.name, "-brief", "link", "show", "eth0"))[2]
	pair.setBMC("broken", false)
	rig.Eventually(t, "the address has been announced", func() bool {
		return strings.Contains(rig.Run(t, "ip", "neighbor", "show", a.Host), hardware)
	})
	pair.awaitTakeover(a.Client.Info)
	if info := a.CLI("info"); !mentions(info, "fenced "+pair.waiting.name) {
		t.Errorf("info says:\n%s", info)
	}
}

func TestAStandbyRefusesASetupThatCouldNotFailOver(t *testing.T) {
	t.Parallel()
	lustre := fakelustre.New(t, rig.TempDir(t), fakelustre.Site{})
	localLocks := rig.OnLustre(t, lustre, "localflock")
	localLocks.DataDir = lustre.Dir
	unprivileged := []string{"setpriv", "--bounding-set", "-net_admin"}
	for i, c := range []struct {
		options rig.Options
		words   string
	}{
		{localLocks, "its locks are only local"},
		{rig.Options{DataDir: filepath.Join(rig.TempDir(t), "unmounted")}, "must exist"},
		{rig.Options{DataDir: rig.TempDir(t), Wrapper: unprivileged}, "CAP_NET_ADMIN"},
		{rig.Options{DataDir: rig.TempDir(t), Args: []string{"--floating-address", "198.51.100.5/24"}}, "no interface"},
		{rig.Options{DataDir: rig.TempDir(t), Wrapper: []string{
			"sh", "-c", `ip address add 198.51.100.5/24 dev eth0 && exec "$@" --floating-address 198.51.100.5/24`, "-",
		}}, "own addresses"},
	} {
		floating := netip.MustParsePrefix(rig.UnusedAddress(t) + "/24")
		a := rig.NewStandby(t, fmt.Sprint("refused", i), floating, "false", c.options)
		a.Launch()
		if err := a.AwaitExit(); err == nil || !strings.Contains(a.Log(), c.words) {
			t.Errorf("it ended with %v, and its log lacks %q", err, c.words)
		}
	}
}

package e2e

import (
	"math"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/await"
	"stowage.dev/stowage/test/require"
	"stowage.dev/stowage/test/rig"
)

// benchDisk runs `qemu-img bench` on a volume, and returns its requests per second.
func benchDisk(t testing.TB, a *rig.Appliance, name string, count int, flags ...string) float64 {
	args := append([]string{"bench", "-f", "raw", "-c", strconv.Itoa(count)}, flags...)
	url, start := iscsiURL(a.Volume(name)), time.Now()
	rig.Run(t, "qemu-img", append(args, url)...)
	return float64(count) / time.Since(start).Seconds()
}

func TestLimitsHoldOverISCSIAndSurviveARestart(t *testing.T) {
	t.Parallel()
	a := rig.Start(t, rig.Options{})
	createOpen(a, "db", "--type", "block", "--size", "1GiB", "--max-iops", "100")
	refusedWith(t, a, "out of range", "volume", "set", "db", "--max-iops", "500", "--max-bandwidth", "100")
	a.Kill()
	a.Start()
	require.Equal(t, api.IOLimits{MaxIOPS: 100}, a.Volume("db").IOLimits)
	rate := benchDisk(t, a, "db", 150, "-d", "16", "-s", "4096")
	require.True(t, rate < 110, "%.0f reads a second", rate)

	require.Contains(t, a.CLI("volume", "set", "db", "--max-iops", "0", "--max-bandwidth", "4MiB/s"), "4 MiB/s")
	rate = benchDisk(t, a, "db", 6, "-w", "-d", "6", "-s", "1M")
	require.True(t, rate < 4.4, "%.1f MiB a second", rate)
	onDisk(t, a, "db", "discard 0 1G", "read -P 0 0 4k")
	require.Contains(t, a.CLI("events", "db"), "is limited to 4 MiB/s")
}

// Linux sends the requests for both volumes over one connection, and with NFSv4 in one session. The limited volume
// gets more requests than that session has slots, and more than it can serve before the test removes its limit.
func TestALimitedVolumeDoesNotStallItsNeighbourOverNFS(t *testing.T) {
	t.Parallel()
	guest := rig.SharedGuest(t, 1)
	a := rig.Start(t, rig.Options{})
	const version3 = "vers=3,proto=tcp,mountproto=tcp,port=2049,mountport=2049,nolock"
	for version, options := range map[string][2]string{ // For the limited volume, and for its neighbour.
		"4": {"vers=4.2", "vers=4.2"}, "4-apart": {"vers=4.1", "vers=4.2"}, "3": {version3, version3},
	} {
		noisy, quiet, dir := "noisy"+version, "quiet"+version, "/mnt/"+a.Host+"-"
		for i, name := range []string{noisy, quiet} {
			createOpen(a, name, "--type", "file", "--size", "64MiB", "--protocols", "nfs4,nfs3")
			t.Cleanup(func() { _, _ = guest.Try("umount --force --lazy " + dir + name) })
			guest.Runf(t, "mount --mkdir -t nfs -o %s,wsize=4096 %s:/%s %s", options[i], a.Host, name, dir+name)
		}
		if options[0] != options[1] { // Linux is a separate client for each minor version.
			guest.Runf(t, "test $(grep -c '^v4 .* %s$' /proc/fs/nfsfs/servers) = 2", a.Host)
		}
		a.CLI("volume", "set", noisy, "--max-iops", "10")
		const floodBytes = 6 * 8 * 64 << 10 // 768 writes, of which about 90 are outstanding at a time.
		wait := guest.Background(t, "cd "+dir+noisy+
			"; for i in {1..6}; do dd if=/dev/zero of=flood$i bs=64k count=8 oflag=direct & done; wait")
		written := func() (bytes uint64) {
			for _, c := range shown[[]api.Connection](t, a, "connections", noisy) {
				bytes += c.Counters.WrittenBytes
			}
			return bytes
		}
		await.Until(t, "the flood has begun", func() bool { return written() >= 48*4096 })
		// A neighbour that queued for slots would let several of the flood's requests pass for each of its own.
		guest.Runf(t, "dd if=/dev/zero of=%s/file bs=4k count=150 oflag=direct", dir+quiet)
		bytes := written()
		t.Logf("NFSv%s: the neighbour finished after %d of the flood's writes", version, bytes/4096)
		require.True(t, bytes < floodBytes*2/3, "NFSv%s: the neighbour waited for the flood", version)
		a.CLI("volume", "set", noisy, "--max-iops", "0")
		wait()
		guest.Runf(t, "test $(cat %s/flood* | wc -c) = %d", dir+noisy, floodBytes)
	}
}

// BenchmarkLimits fails if a rate is more than 10% off its limit. It needs an idle machine.
func BenchmarkLimits(b *testing.B) {
	a := rig.Start(b, rig.Options{})
	report := func(what string, got, limit float64) {
		b.ReportMetric(100*got/limit, "%-"+what)
		if math.Abs(got/limit-1) > 0.1 {
			b.Errorf("%s: %.1f a second, with a limit of %.0f", what, got, limit)
		}
	}
	createOpen(a, "disk", "--type", "block", "--size", "64MiB", "--max-iops", "200", "--max-bandwidth", "4MiB")
	report("iscsi-read-iops", benchDisk(b, a, "disk", 1000, "-d", "32", "-s", "4096"), 200)
	report("iscsi-write-bandwidth", benchDisk(b, a, "disk", 20, "-w", "-d", "8", "-s", "1M"), 4)

	guest := rig.SharedGuest(b, 1)
	for version, options := range map[string]string{
		"nfs4": "vers=4.2", "nfs3": "vers=3,proto=tcp,mountproto=tcp,port=2049,mountport=2049,nolock",
	} {
		createOpen(a, version, "--type", "file", "--size", "64MiB", "--protocols", version, "--max-bandwidth", "2MiB")
		dir := "/mnt/" + a.Host + "-" + version
		b.Cleanup(func() { _, _ = guest.Try("umount --force --lazy " + dir) })
		guest.Runf(b, "mount --mkdir -t nfs -o %s %s:/%s %s", options, a.Host, version, dir)
		timed := func(what string, mib float64, dd string) {
			start := time.Now()
			guest.Runf(b, "cd %s; dd %s", dir, dd)
			report(version+"-"+what, mib/time.Since(start).Seconds(), 2)
		}
		timed("write-bandwidth", 32, "if=/dev/zero of=file bs=1M count=32 conv=fsync")
		timed("read-bandwidth", 16, "if=file of=/dev/null bs=4M count=4 iflag=direct")
	}
}

func TestTerraformManagesLimitsAndReceivers(t *testing.T) {
	t.Parallel()
	a := rig.Start(t, rig.Options{})
	f := newTofu(t, a)
	f.env = append(f.env, "STOWAGE_TOKEN="+a.Token)
	hook := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(hook.Close)
	f.write("main.tf", `
variable "iops" { default = null }
resource "stowage_volume" "db" {
  name          = "db"
  type          = "block"
  size          = "16MiB"
  max_iops      = var.iops
  max_bandwidth = "100 Mi"
}
resource "stowage_receiver" "ops" {
  name     = "ops"
  url      = "`+hook.URL+`"
  severity = "error"
}
`)
	f.expect(0, "init")
	f.expect(0, tofuApply+" -var iops=500", "2 added")
	require.Equal(t, api.IOLimits{MaxIOPS: 500, MaxBandwidth: 100 << 20}, a.Volume("db").IOLimits)
	require.Equal(t, api.SeverityError, shown[[]api.Receiver](t, a, "notify", "list")[0].Severity)
	f.expect(0, tofuApply, "0 added, 1 changed, 0 destroyed")
	require.Equal(t, api.IOLimits{MaxBandwidth: 100 << 20}, a.Volume("db").IOLimits)
}

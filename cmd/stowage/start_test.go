package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"testing"
	"time"

	"stowage.dev/stowage/api/client"
	"stowage.dev/stowage/server"
)

// BenchmarkFirstStart times the real binary from its launch, with no data directory, to its first answer,
// and reads its resident memory after one idle second.
func BenchmarkFirstStart(b *testing.B) {
	const anyPort = "127.0.0.1:0"
	must := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	program := filepath.Join(b.TempDir(), "stowage")
	must(exec.Command("go", "build", "-o", program, ".").Run())
	var residentKiB int
	for b.Loop() {
		dir := filepath.Join(b.TempDir(), "data")
		serve := exec.CommandContext(b.Context(), program, "serve", "--data-dir", dir, "--api", anyPort, "--iscsi",
			anyPort, "--nfs", anyPort)
		must(serve.Start())
		local, err := server.ReadLocal(dir)
		for deadline := time.Now().Add(time.Minute); err != nil && time.Now().Before(deadline); {
			time.Sleep(time.Millisecond)
			local, err = server.ReadLocal(dir)
		}
		must(err)
		c, err := client.New(local.Config())
		must(err)
		_, err = c.Info(b.Context())
		must(err)

		b.StopTimer()
		time.Sleep(time.Second)
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", serve.Process.Pid))
		must(err)
		resident, err := strconv.Atoi(string(regexp.MustCompile(`VmRSS:\s*(\d+)`).FindSubmatch(status)[1]))
		must(err)
		residentKiB = max(residentKiB, resident)
		must(serve.Process.Signal(syscall.SIGTERM))
		must(serve.Wait())
		b.StartTimer()
	}
	b.ReportMetric(float64(residentKiB)/1024, "MiB-resident")
}

package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

// localFio names the baseline, which is fio running directly on Stowage's file.
const localFio = "fio"

// workload describes one client's requests, in the terms of ../load.c.
type workload struct {
	operation, pattern string
	bytes, depth       int
}

type namedWorkload struct {
	name string
	workload
}

var (
	smallRead  = workload{"read", "random", 4096, 1}
	largeWrite = workload{"write", "sequential", 1 << 20, 8}
)

func (b *bench) load(url string, w workload, env ...string) result {
	command := exec.Command(filepath.Join(b.dir, "load"), url, w.operation, w.pattern,
		strconv.Itoa(w.bytes), strconv.Itoa(w.depth), fmt.Sprint(b.seconds))
	command.Env, command.Stderr = env, os.Stderr
	var operations, seconds, p99 float64
	must(fmt.Sscan(string(must(command.Output())), &operations, &seconds, &p99))
	return result{operations / seconds, p99}
}

func (b *bench) loadSmall(t target, w workload) result {
	return b.load(t.url, w, "LOAD_SPAN="+strconv.Itoa(smallBytes))
}

// fio runs a workload on a local file through the page cache, as the servers do. It uses one thread for each request in
// flight, except that a sequential read has one thread and relies on the kernel's read-ahead.
func (b *bench) fio(file string, w workload) result {
	jobs, mode, sync := w.depth, "read", "0"
	if w.operation == "sync-write" {
		mode, sync = "write", "dsync"
	}
	if w.pattern == "random" {
		mode = "rand" + mode
	} else if mode == "read" {
		jobs = 1
	}
	spacing := 0
	if w.pattern == "sequential" {
		spacing = 1 << 30 / jobs // Keep the writers apart, or one sync would cover them all.
	}
	output := must(exec.Command("fio", "--name=bare", "--filename="+file, "--rw="+mode, "--sync="+sync, "--thread",
		fmt.Sprintf("--offset_increment=%d", spacing), fmt.Sprintf("--size=%d", 1<<30-(jobs-1)*spacing),
		fmt.Sprintf("--bs=%d", w.bytes), fmt.Sprintf("--numjobs=%d", jobs),
		fmt.Sprintf("--runtime=%.0fms", b.seconds*1000),
		"--norandommap", "--randrepeat=0", "--invalidate=0", "--group_reporting", "--output-format=json").Output())
	var report struct {
		Jobs []struct{ Read, Write struct{ IOPS float64 } }
	}
	check(json.Unmarshal(output, &report))
	return result{perSecond: report.Jobs[0].Read.IOPS + report.Jobs[0].Write.IOPS}
}

// uncachedIO measures the requests that have to reach the disk.
func (b *bench) uncachedIO() {
	servers := append(slices.Clone(b.servers), b.fioServer())
	for _, row := range []namedWorkload{
		{"flushed-write-4k-qd1", workload{"sync-write", "random", 4096, 1}},
		{"flushed-write-4k-qd32", workload{"sync-write", "random", 4096, 32}},
		{"flushed-write-1m-qd8", workload{"sync-write", "sequential", 1 << 20, 8}},
		{"uncached-read-4k-qd32", workload{"read", "random", 4096, 32}},
		{"uncached-read-1m-qd8", workload{"read", "sequential", 1 << 20, 8}},
	} {
		b.row(row.name, servers, func(s server) result {
			t := s.targets[0]
			dropCache(t)
			if s.name == localFio {
				return b.fio(t.file, row.workload)
			}
			return b.load(t.url, row.workload, "LOAD_ONCE=1")
		})
	}
}

func (b *bench) fioServer() server {
	return server{name: localFio, targets: b.servers[0].targets, informational: true}
}

// dropCache drops a target from the page cache. That changes the cost of writes too.
func dropCache(t target) {
	file := must(os.Open(t.file))
	defer file.Close()
	check(unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
}

// warm reads the targets into the page cache.
func warm(targets ...target) {
	for _, t := range targets {
		file := must(os.Open(t.file))
		must(io.Copy(io.Discard, file))
		check(file.Close())
	}
}

// manyClients measures many clients at once. It reports their total rate, and the latency of the slowest.
func (b *bench) manyClients() {
	for _, operation := range []string{"read", "write"} {
		for _, volumes := range []int{1, 16} {
			b.row(fmt.Sprintf("16-clients-%s-on-%d", operation, volumes), b.servers, func(s server) (sum result) {
				warm(s.targets[1:]...)
				results := make([]result, 16)
				var clients sync.WaitGroup
				for i := range results {
					clients.Go(func() {
						results[i] = b.loadSmall(s.targets[1+i%volumes], workload{operation, "random", 4096, 4})
					})
				}
				clients.Wait()
				for _, r := range results {
					sum = result{sum.perSecond + r.perSecond, max(sum.p99Micros, r.p99Micros)}
				}
				return sum
			})
		}
	}
	b.row("reads-beside-large-writes", b.servers, func(s server) result {
		warm(s.targets[1])
		var writer sync.WaitGroup
		defer writer.Wait()
		writer.Go(func() { b.load(s.targets[0].url, largeWrite) })
		return b.loadSmall(s.targets[1], smallRead)
	})
}

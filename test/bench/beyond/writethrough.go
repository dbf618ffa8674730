package main

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// writethrough measures plain writes to disks that make each of them durable, first over old data and then into holes.
func (b *bench) writethrough() {
	for _, blocks := range []string{"overwrite", "new"} {
		for _, row := range []namedWorkload{
			{"4k-qd1", workload{"write", "random", 4096, 1}},
			{"4k-qd32", workload{"write", "random", 4096, 32}},
			{"1m-qd8", largeWrite},
		} {
			b.row(blocks+"-"+row.name, append(slices.Clone(b.servers), b.fioServer()), func(s server) result {
				t := s.targets[0]
				if dropCache(t); blocks == "new" {
					punchAll(t)
				}
				if s.name == localFio {
					synchronous := row.workload
					synchronous.operation = "sync-write"
					return b.fio(t.file, synchronous)
				}
				return b.load(t.url, row.workload, "LOAD_ONCE=1")
			})
		}
	}
	b.printMean()
}

// punchAll turns the large target into one hole.
func punchAll(t target) {
	file := must(os.OpenFile(t.file, os.O_WRONLY, 0))
	defer file.Close()
	check(unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, 1<<30))
	check(file.Sync())
}

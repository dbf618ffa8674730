package writeback

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestEveryLostWriteIsReportedAndEveryFileClosed(t *testing.T) {
	const maxFiles, total = 2, 5
	for failing := range total {
		waits := 0
		q := NewQueue(maxFiles, Start, func(fd int) error {
			if waits++; waits == failing+1 {
				return unix.EIO
			}
			return Wait(fd)
		})
		var files []*os.File
		var failures []error
		for added := 1; added <= total; added++ {
			file, err := os.CreateTemp(t.TempDir(), "")
			if err != nil {
				t.Fatal(err)
			}
			files, failures = append(files, file), append(failures, q.Add(file))
			if want := max(added-maxFiles, 0); waits != want {
				t.Errorf("with %d files added, the queue has waited for %d; want %d", added, waits, want)
			}
		}
		if err := errors.Join(append(failures, q.Drain())...); !errors.Is(err, unix.EIO) {
			t.Errorf("file %d lost a write, and the queue returned %v", failing, err)
		}
		for i, file := range files {
			if err := file.Close(); !errors.Is(err, os.ErrClosed) {
				t.Errorf("after file %d lost a write, file %d was left open", failing, i)
			}
		}
	}
}

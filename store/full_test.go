package store

import (
	"errors"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAWriteIsRepeatedWhileWaitingForSpaceHelps(t *testing.T) {
	for _, test := range []struct {
		name                    string
		first, want             error
		purges, needed, repeats int
	}{
		{name: "it succeeded"},
		{name: "it hit a quota", first: unix.EDQUOT, want: unix.EDQUOT, purges: 3},
		{name: "two purges free enough", first: unix.ENOSPC, purges: 3, needed: 2, repeats: 2},
		{name: "a purge has just ended", first: unix.ENOSPC, repeats: 1},
		{name: "the trash is too small", first: unix.ENOSPC, want: unix.ENOSPC, purges: 1, needed: 2, repeats: 2},
	} {
		purged, repeats := 0, 0
		wait := SpaceWaiter(func(int64) bool {
			if purged == test.purges {
				return false
			}
			purged++
			return true
		})
		err := wait.Retry(test.first, 1, func() error {
			if repeats++; purged < test.needed {
				return unix.ENOSPC
			}
			return nil
		})
		if !errors.Is(err, test.want) || repeats != test.repeats {
			t.Errorf("%s: got %v after %d repeats, want %v after %d", test.name, err, repeats, test.want, test.repeats)
		}
	}
}

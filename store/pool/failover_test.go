package pool

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/moby/sys/mountinfo"

	"stowage.dev/stowage/test/fakelustre"
)

func TestMountsWithLocalLocksAreRefused(t *testing.T) {
	for _, c := range []struct{ kind, options, refusal string }{
		{"lustre", "rw,flock,nolock", ""},
		{"lustre", "rw,localflock", "-o flock"},
		{"lustre", "rw", "-o flock"},
		{"nfs4", "rw,local_lock=none", ""},
		{"nfs", "rw,local_lock=flock", ""},
		{"nfs", "rw,nolock,local_lock=all", "nolock"},
		{"nfs4", "rw,local_lock=posix", "local_lock=posix"},
		{"cifs", "rw,nobrl", "nobrl"},
		{"gfs2", "rw,localflocks", "localflocks"},
		{"xfs", "rw", ""},
	} {
		err := RequireSharedLocks(&mountinfo.Info{FSType: c.kind, Source: "server:/fs", VFSOptions: c.options})
		if c.refusal == "" {
			must(t, err)
		} else {
			wantError(t, err, ErrUnsuitable, c.refusal)
		}
	}
	options := lustreOptions(t, fakelustre.New(t, t.TempDir(), fakelustre.Site{}), "localflock")
	options.Failover.Enabled = true
	_, err := Add(options, nil)
	wantError(t, err, ErrUnsuitable, "only local")
}

func TestOnlyAFencedOwnersLeaseIsNotWaitedFor(t *testing.T) {
	options := lustreOptions(t, fakelustre.New(t, t.TempDir(), fakelustre.Site{}), "flock")
	first := add(t, options)
	must(t, first.Close())
	crashed, err := encode(owner{Host: "crashed"})
	must(t, err)
	for fenced, wantWait := range map[string]bool{"": true, "third": true, "crashed": false} {
		must(t, os.WriteFile(filepath.Join(options.Path, ownerName), crashed, 0o600))
		synctest.Test(t, func(t *testing.T) {
			options.Failover.FencedHost = fenced
			began := time.Now()
			p, err := Open(options, first.ID())
			must(t, err)
			must(t, p.Close())
			if waited := time.Since(began) > testTerm; waited != wantWait {
				t.Errorf("with host %q fenced, it waited %v", fenced, time.Since(began))
			}
		})
	}
}

package smb

import (
	"errors"
	"fmt"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/store"
)

// The volume stays published as available throughout, as it does while the pool's check hangs.
func TestNoRequestReachesSambaUntilTheLeaseIsConfirmed(t *testing.T) {
	r := newRig(t)
	var hanging atomic.Bool
	asked, answer := make(chan struct{}, 1), make(chan error, 1)
	lease := store.NewLease(0, func() error { // With no term, each request needs a confirmation.
		if !hanging.Load() {
			return nil
		}
		asked <- struct{}{}
		return <-answer
	})
	a := r.add("a", grants(grant(here+"/32", access.Rights{})), func(e *access.Export) { e.Lease = lease })
	r.add("elsewhere", grants(grant(there+"/32", access.Rights{})))
	client := r.smbclient(here, "a")
	input, err := client.StdinPipe()
	must(t, err)
	must(t, client.Start())
	_, _ = fmt.Fprint(input, "mkdir before\n!touch idle\n")
	await(t, "the client is idle", func() bool { return exists(filepath.Join(r.store.Dir, "idle")) })

	hanging.Store(true)
	_, _ = fmt.Fprint(input, "mkdir after\n")
	await(t, "the request waits for the lease", func() bool { return len(asked) > 0 })
	r.works(there, "elsewhere", "mkdir unaffected")
	answer <- errors.New("the lock has been lost")
	must(t, input.Close())
	_ = client.Wait() // It has lost its connection.
	if !exists(filepath.Join(a.Path, "before")) || exists(filepath.Join(a.Path, "after")) {
		t.Fatal("Samba must write while the lease holds, and not afterwards")
	}
}

func TestAnUnavailableVolumeIsFencedWithoutTheUsualWait(t *testing.T) {
	r := newRig(t)
	a := r.add("a")
	r.stayConnected(here, "a")
	r.closeTimeout, r.unavailableTimeout = 1<<62, unavailableTimeout
	logs, err := r.connectLogs(nil)
	must(t, err)
	must(t, syscall.Kill(logs[0].pid, syscall.SIGSTOP))
	a.Change(func(e *access.Export) { e.Unavailable = "the pool's lock has been lost" })
	if r.smbd.owns(logs[0].pid) {
		t.Fatal("the process outlived the fence")
	}
}

package powercut

import (
	"path/filepath"
	"syscall"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/rig"
)

// host is an appliance together with the filesystems that lose power when it does.
type host struct {
	t           *testing.T
	appliance   *rig.Appliance
	filesystems []*rig.LoopFS
	pools       map[string]string // Their paths, by name.
	down        bool
}

// startHost starts an appliance whose data directory is on the first of the filesystems.
func startHost(t *testing.T, filesystems ...*rig.LoopFS) *host {
	return &host{
		t: t, filesystems: filesystems, pools: map[string]string{},
		appliance: rig.Start(t, rig.Options{DataDir: filepath.Join(filesystems[0].Dir, "data")}),
	}
}

func (h *host) addPool(name string, filesystem *rig.LoopFS) api.Pool {
	pool, err := h.appliance.Client.AddPool(h.t.Context(), api.AddPool{Name: name, Path: filesystem.Dir})
	if err != nil {
		h.t.Fatalf("adding pool %s: %v", name, err)
	}
	h.pools[name] = filesystem.Dir
	return pool
}

// cutPower kills the appliances and stops their filesystems without waiting for the processes to end, so that their
// syncs are interrupted too. A process runs none of its own code after SIGKILL, so for it everything stops at once.
func cutPower(hosts ...*host) {
	for _, h := range hosts {
		if err := syscall.Kill(h.appliance.PID(), syscall.SIGKILL); err != nil {
			h.t.Fatal(err)
		}
	}
	for _, h := range hosts {
		for _, filesystem := range h.filesystems {
			filesystem.CutPower()
		}
	}
	for _, h := range hosts {
		h.appliance.Kill()
		h.down = true
	}
}

// powerOn starts a host that is down.
func (h *host) powerOn() {
	if !h.down {
		return
	}
	for _, filesystem := range h.filesystems {
		filesystem.Unmount()
		filesystem.Mount()
	}
	h.appliance.Start()
	h.down = false
}

// awaitReconciled waits for the work that start-up leaves to the background, and returns the inventory.
func (h *host) awaitReconciled() (listed listing, err error) {
	err = retryUntilTimeout(func() (err error) {
		if listed, err = list(h.t.Context(), h.appliance.Client); err != nil {
			return err
		}
		return listed.checkReconciled(h.pools)
	})
	return listed, err
}

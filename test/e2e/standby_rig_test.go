package e2e

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/rig"
)

// standInIPMITool ends a lab machine's processes and takes its floating address away, as a power-off would. Files
// beside it make it wait or fail.
const standInIPMITool = `#!/bin/bash
set -eu
dir=$(dirname "$0") host=$(sed -E 's/.*-H (\S+)-bmc .*/\1/' <<<"$*")
while [[ -e $dir/slow ]]; do sleep 0.05; done
if [[ -e $dir/broken ]]; then echo 'Unable to establish IPMI v2 / RMCP+ session' >&2; exit 1; fi
case "$*" in
*'chassis power off')
	ip netns pids "$host" | xargs -r kill -9 || :
	ip -n "$host" address flush dev eth0 dynamic
	echo "$host" >>"$dir/fenced" ;;
*'chassis power status') [[ -z $(ip netns pids "$host") ]] && echo 'Chassis Power is off' ;;
esac
`

type standbyHost struct {
	*rig.Appliance
	name string
}

// hostPair is two machines on one data directory. They fence each other with the manual's script for IPMI.
type hostPair struct {
	t               *testing.T
	floating        netip.Prefix
	bmcDir          string
	active, waiting standbyHost
}

func newHostPair(t *testing.T, name string, floating netip.Prefix, options rig.Options) *hostPair {
	p := &hostPair{t: t, floating: floating, bmcDir: rig.TempDir(t)}
	manual, err := os.ReadFile(rig.Path(t, "docs/standby.md"))
	must(t, err)
	script := regexp.MustCompile("(?s)#!/bin/sh\n[^`]*ipmitool[^`]*").Find(manual)
	must(t, os.WriteFile(filepath.Join(p.bmcDir, "fence.sh"), script, 0o600))
	// A file that this process had written could still be open in another test's child, and would then not run.
	must(t, os.WriteFile(filepath.Join(p.bmcDir, "source"), []byte(standInIPMITool), 0o600))
	rig.Run(t, "install", filepath.Join(p.bmcDir, "source"), filepath.Join(p.bmcDir, "ipmitool"))
	fence := fmt.Sprintf("PATH=%s:$PATH sh %[1]s/fence.sh", p.bmcDir)
	p.active = standbyHost{rig.NewStandby(t, name+"1", floating, fence, options), name + "1"}
	p.waiting = standbyHost{rig.NewStandby(t, name+"2", floating, fence, options), name + "2"}
	return p
}

// setBMC turns the state "slow" or "broken" on or off.
func (p *hostPair) setBMC(state string, on bool) {
	if path := filepath.Join(p.bmcDir, state); on {
		must(p.t, os.WriteFile(path, nil, 0o600))
	} else {
		must(p.t, os.Remove(path))
	}
}

func (p *hostPair) fenced() []string {
	text, _ := os.ReadFile(filepath.Join(p.bmcDir, "fenced"))
	return strings.Fields(string(text))
}

// launchStandby starts the host that is down, and waits until it has found the other one active.
func (p *hostPair) launchStandby() {
	p.t.Helper()
	before := len(p.waiting.Log())
	p.waiting.Launch()
	rig.Eventually(p.t, p.waiting.name+" stands by", func() bool {
		return strings.Contains(p.waiting.Log()[before:], "standing by")
	})
}

// awaitTakeover waits until the standby serves the API. The caller has ended the active host.
func (p *hostPair) awaitTakeover(ask func(context.Context) (api.Info, error)) {
	p.t.Helper()
	p.active, p.waiting = p.waiting, p.active
	rig.Eventually(p.t, p.active.name+" is active", func() bool {
		ctx, cancel := context.WithTimeout(p.t.Context(), 5*time.Second)
		defer cancel()
		info, err := ask(ctx)
		return err == nil && info.Failover.ActiveHost == p.active.name
	})
}

func (p *hostPair) hasAddress(host standbyHost) bool {
	return strings.Contains(rig.Run(p.t, "ip", "-n", host.name, "address"), " "+p.floating.String())
}

// revokeLock takes the data directory's lock from the active host without telling it, as an eviction by Lustre does.
func (p *hostPair) revokeLock() {
	p.t.Helper()
	process, err := unix.PidfdOpen(p.active.PID(), 0)
	must(p.t, err)
	defer unix.Close(process)
	descriptors, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", p.active.PID()))
	must(p.t, err)
	for _, descriptor := range descriptors {
		if target, _ := os.Readlink(descriptor); target != filepath.Join(p.active.DataDir, "lock") {
			continue
		}
		number, _ := strconv.Atoi(filepath.Base(descriptor))
		duplicate, err := unix.PidfdGetfd(process, number, 0)
		if err == unix.EBADF { // It was the descriptor with which the server tests its lock.
			continue
		}
		must(p.t, err)
		must(p.t, unix.FcntlFlock(uintptr(duplicate), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK}))
		must(p.t, unix.Close(duplicate))
	}
}

package rig

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"stowage.dev/stowage/test/need"
)

// UnusedAddress returns an address in the lab that no machine has.
func UnusedAddress(t testing.TB) string {
	t.Helper()
	return nextAddress(t)
}

// NewStandby returns an appliance with --standby that has yet to be launched. It runs on a [NewMachine] whose host name
// is name, and its Host is the floating address.
func NewStandby(t testing.TB, name string, floating netip.Prefix, fenceCommand string, options Options) *Appliance {
	t.Helper()
	need.Program(t, "unshare", "hostname")
	NewMachine(t, name)
	options.Wrapper = slices.Concat([]string{
		"ip", "netns", "exec", name, "unshare", "--uts", "sh", "-c", `hostname "$0" && exec "$@"`, name,
	}, options.Wrapper)
	options.Args = slices.Concat([]string{
		"--standby", "--floating-address", floating.String(), "--fence-command", fenceCommand,
	}, options.Args)
	return newAppliance(t, floating.Addr().String(), options)
}

// AwaitExit waits for the appliance to end by itself, and returns how it ended.
func (a *Appliance) AwaitExit() error {
	a.t.Helper()
	select {
	case err := <-a.exited:
		a.exited = nil
		return err
	case <-time.After(Patience):
		a.t.Fatal("the appliance is still running")
		return nil
	}
}

package rig

import (
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
)

// The last byte of the addresses that tests are given.
const (
	firstAddress = 100
	addresses    = 150
)

var addressesGiven atomic.Int32

func nextAddress(t testing.TB) string {
	t.Helper()
	NeedLab(t)
	return fmt.Sprintf("192.0.2.%d", firstAddress+addressesGiven.Add(1)%addresses)
}

// NewAddress gives the host one more address in the lab, until the test ends.
func NewAddress(t testing.TB) string {
	t.Helper()
	address := nextAddress(t)
	Run(t, "ip", "addr", "add", address+"/24", "dev", bridge)
	t.Cleanup(func() { _, _ = Try("ip", "addr", "del", address+"/24", "dev", bridge) })
	return address
}

// NewMachine makes a network namespace in the lab, for `ip netns exec NAME`, and returns its address.
// The processes that the test starts there end with the test.
func NewMachine(t testing.TB, name string) string {
	t.Helper()
	address := nextAddress(t)
	Run(t, "ip", "netns", "add", name)
	t.Cleanup(func() {
		pids, _ := Try("ip", "netns", "pids", name)
		for field := range strings.FieldsSeq(pids) {
			if pid, err := strconv.Atoi(field); err == nil {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		}
		_, _ = Try("ip", "netns", "del", name)
	})
	Run(t, "ip", "link", "add", name, "master", bridge, "up", "type", "veth", "peer", "eth0", "netns", name)
	for _, command := range []string{"link set lo up", "link set eth0 up", "addr add " + address + "/24 dev eth0",
		"route add default via " + HostAddress} {
		Run(t, "ip", append([]string{"-n", name}, strings.Fields(command)...)...)
	}
	return address
}

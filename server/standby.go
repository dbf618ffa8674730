package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/server/standby"
	"stowage.dev/stowage/store/pool"
)

// StandbyConfig holds the settings of automatic failover.
type StandbyConfig struct {
	Enabled         bool
	FloatingAddress FloatingAddress
	FenceCommand    string
}

func (c *StandbyConfig) addFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&c.Enabled, "standby", false,
		"share the data directory with another host, and serve only while this one holds its lock")
	flags.Var(&c.FloatingAddress, "floating-address",
		"with --standby, the address that the active host holds, such as 192.0.2.50/24")
	flags.StringVar(&c.FenceCommand, "fence-command", "",
		"with --standby, the shell `command` that powers off the host named in $"+standby.FenceHostVariable)
}

func (c *StandbyConfig) check() error {
	switch hasAddress, hasFence := c.FloatingAddress.IsValid(), strings.TrimSpace(c.FenceCommand) != ""; {
	case !c.Enabled && (hasAddress || hasFence):
		return errors.New("--floating-address and --fence-command have no effect without --standby; add it")
	case c.Enabled && !hasAddress:
		return errors.New("--standby needs --floating-address, at which clients reach whichever host is active")
	case c.Enabled && !hasFence:
		return errors.New("--standby needs --fence-command, which powers the other host off before a takeover; " +
			"a host that has lost its lock could otherwise still write")
	}
	return nil
}

// FloatingAddress is a host's address with the length of its network's prefix. The zero value is none.
type FloatingAddress struct{ netip.Prefix }

// Set reads an address in CIDR notation.
func (f *FloatingAddress) Set(text string) error {
	prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
	switch ip := prefix.Addr(); {
	case err != nil || ip.Is4In6():
		return errors.New("write the address with its network's prefix length, like 192.0.2.50/24 or 2001:db8::50/64")
	case !ip.IsGlobalUnicast():
		return errors.New("clients cannot reach that address; give an unused one in the hosts' network")
	case prefix == prefix.Masked() && prefix.Bits() < ip.BitLen()-1:
		return errors.New("that is the address of a network; give an unused address in it, like 192.0.2.50/24")
	}
	f.Prefix = prefix
	return nil
}

func (f *FloatingAddress) String() string {
	if !f.IsValid() {
		return ""
	}
	return f.Prefix.String()
}

// Type names the value in --help.
func (*FloatingAddress) Type() string { return "CIDR" }

// allowBind is a [net.ListenConfig.Control] that lets a listener bind the floating address before this host has it. A
// client that connects as soon as the address appears then waits, instead of being refused.
func (f FloatingAddress) allowBind(_, address string, conn syscall.RawConn) (err error) {
	if wanted, _ := netip.ParseAddrPort(address); !f.IsValid() || wanted.Addr() != f.Addr() {
		return nil
	}
	controlErr := conn.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_FREEBIND, 1) })
	return errors.Join(controlErr, err)
}

// runWithStandby waits until this host may be active, and then serves. If the host loses its lock, runWithStandby
// returns at once and the process must exit: draining and flushing would write to what another host may own by now.
func (a *Appliance) runWithStandby(ctx context.Context) (err error) {
	if a.standby, err = a.joinStandby(); err != nil {
		return err
	}
	// A standby is ready once it waits. Otherwise systemd would give up on its start.
	a.notify(daemon.SdNotifyReady)
	if a.takeover, err = a.awaitTakeover(ctx); ctx.Err() != nil {
		return a.standby.Leave(true)
	} else if err != nil {
		return errors.Join(err, a.standby.Leave(true))
	}
	type outcome struct{ runErr, stopErr error }
	ended := make(chan outcome, 1)
	go func() { ended <- outcome{a.run(ctx), a.Stop()} }()
	select {
	case err := <-a.standby.Lost():
		return err
	case end := <-ended:
		return errors.Join(end.runErr, end.stopErr, a.standby.Leave(end.stopErr == nil))
	}
}

func (a *Appliance) joinStandby() (*standby.Host, error) {
	// If the filesystem were not mounted, a new directory would be local, and both hosts would become active.
	mount, err := pool.MountOf(a.config.DataDir)
	if err != nil {
		return nil, fmt.Errorf("with --standby, the data directory must exist (%w); "+
			"mount the shared filesystem, and create the directory in it with `mkdir -m 711`", err)
	}
	if err := pool.RequireSharedLocks(mount); err != nil {
		return nil, fmt.Errorf("the data directory cannot be used with --standby: %w", err)
	}
	address, err := standby.FindAddress(a.config.Standby.FloatingAddress.Prefix)
	if err != nil {
		return nil, err
	}
	name, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	return standby.Join(standby.Config{
		Name: name, LockPath: filepath.Join(a.config.DataDir, lockFile), Address: address, Log: a.log,
		Fence:    standby.FenceCommand(a.config.Standby.FenceCommand, standby.FenceTimeout, a.log),
		OnStatus: func(status string) { a.notify("STATUS=" + strings.ReplaceAll(status, "\n", "; ")) },
	})
}

// awaitTakeover feeds systemd's watchdog while it waits for the lock.
func (a *Appliance) awaitTakeover(ctx context.Context) (standby.Takeover, error) {
	beat, err := watchdogBeat()
	if err != nil {
		return standby.Takeover{}, err
	}
	acquired := make(chan struct{})
	defer close(acquired)
	go func() {
		for {
			select {
			case <-beat:
				a.notify(daemon.SdNotifyWatchdog)
			case <-acquired:
				return
			}
		}
	}()
	return a.standby.Acquire(ctx)
}

// recordStandbyEvents must be called once the event log is open.
func (a *Appliance) recordStandbyEvents() {
	if a.standby == nil {
		return
	}
	stop := a.standby.RecordEventsTo(func(event api.Event) { a.events.Record(context.Background(), event) })
	a.onClose("the standby's events", func() error {
		stop()
		return nil
	})
}

func (a *Appliance) poolFailover() pool.Failover {
	failover := pool.Failover{Enabled: a.standby != nil}
	if a.takeover.Fenced {
		failover.FencedHost = a.takeover.Previous
	}
	return failover
}

func (a *Appliance) standbyAlarms() (alarms []report.Alarm) {
	status := a.standby.Status()
	if status == nil {
		return nil
	}
	if status.AddressProblem != "" {
		alarms = append(alarms, report.Alarm{Severity: api.SeverityError, Message: status.AddressProblem})
	}
	if problem := status.StandbyProblem(); problem != "" {
		alarms = append(alarms, report.Alarm{Severity: api.SeverityWarning, Message: problem})
	}
	return alarms
}

// requireReachableFromHere refuses the loopback address of another host. Anyone could be listening on it here.
func requireReachableFromHere(dir string, local Local) error {
	active := standby.ActiveHost(dir)
	server, err := url.Parse(local.Server)
	if here, _ := os.Hostname(); err != nil || active == "" || active == here {
		return err
	}
	if host := server.Hostname(); host == "localhost" || net.ParseIP(host).IsLoopback() {
		return fmt.Errorf("host %q is active, and its API listens only on loopback; run the command there", active)
	}
	return nil
}

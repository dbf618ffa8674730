package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
)

// listener is a port that is turned on. A nil listener is one that is turned off.
type listener struct {
	net.Listener // Nil while the port could not be bound.
	address      netip.AddrPort
	flag         string
	asked        Address // As the flag gave it.
}

// listen binds the address that a flag gave, and closes it when the appliance stops. After an error, the listener
// holds only its address, and its service binds it later.
func (a *Appliance) listen(ctx context.Context, flag string, address Address) (*listener, error) {
	if address == "" {
		return nil, nil
	}
	l := &listener{flag: flag, asked: address}
	a.onClose("the port of --"+flag, func() error {
		if l.Listener != nil {
			_ = l.Close() // Its server has already closed it, unless that never started.
		}
		return nil
	})
	err := a.ensureBound(ctx, l)
	if err == nil {
		l.address, err = netip.ParseAddrPort(l.Addr().String())
		return l, err
	}
	host, _, _ := net.SplitHostPort(string(address)) // Address.Set has validated it.
	ip, parseErr := netip.ParseAddr(host)
	if host == "localhost" {
		ip = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	} else if parseErr != nil {
		ip = netip.IPv6Unspecified()
	}
	l.address = netip.AddrPortFrom(ip, address.port())
	return l, err
}

// ensureBound binds a listener's port, unless it is bound already.
func (a *Appliance) ensureBound(ctx context.Context, l *listener) (err error) {
	if l.Listener == nil {
		l.Listener, err = a.bind(ctx, l.flag, l.asked)
	}
	return err
}

func (a *Appliance) bind(ctx context.Context, flag string, address Address) (net.Listener, error) {
	config := net.ListenConfig{Control: a.config.Standby.FloatingAddress.allowBind}
	bound, err := config.Listen(ctx, "tcp", string(address))
	if err == nil {
		return bound, nil
	}
	_, port, _ := net.SplitHostPort(string(address))
	cause := err.Error()
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		cause = "port " + port + " is already in use; `ss -ltnp 'sport = " + port + "'` shows by what"
	case errors.Is(err, syscall.EACCES):
		cause = "port " + port + " needs root or CAP_NET_BIND_SERVICE"
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		cause = "this machine has no such address"
	}
	return nil, fmt.Errorf("cannot listen on %s: %s. Move the listener with --%s ADDRESS:PORT, "+
		"or turn it off with --%[3]s off", address, cause, flag)
}

func (l *listener) port() int {
	if l == nil {
		return 0
	}
	return int(l.address.Port())
}

func (l *listener) String() string {
	if l == nil {
		return "off"
	}
	return l.address.String()
}

// host returns the address at which clients reach l: that of --advertise, else the one that l is bound to, else the
// machine's main address.
func (a *Appliance) host(l *listener) string {
	switch {
	case a.config.Advertise != "":
		return string(a.config.Advertise)
	case l != nil && !l.address.Addr().IsUnspecified():
		return l.address.Addr().String()
	}
	return a.mainAddress.String()
}

// reachableAt lists the addresses that any of listeners answers on.
func reachableAt(listeners ...*listener) []string {
	var addresses []string
	for _, l := range listeners {
		switch {
		case l == nil:
		case l.address.Addr().IsUnspecified():
			all, _ := net.InterfaceAddrs() // If this fails, only --advertise is known.
			for _, address := range routable(all) {
				addresses = append(addresses, address.String())
			}
		default:
			addresses = append(addresses, l.address.Addr().WithZone("").String())
		}
	}
	slices.Sort(addresses)
	return slices.Compact(addresses)
}

// findMainAddress prefers the interface of the default route, and IPv4.
func findMainAddress() netip.Addr {
	var candidates []net.Addr
	routes, _ := os.ReadFile("/proc/net/route")
	if main, err := net.InterfaceByName(defaultInterface(string(routes))); err == nil {
		candidates, _ = main.Addrs()
	}
	all, _ := net.InterfaceAddrs()
	addresses := routable(append(candidates, all...))
	if i := slices.IndexFunc(addresses, netip.Addr.Is4); i >= 0 {
		return addresses[i]
	}
	return append(addresses, netip.AddrFrom4([4]byte{127, 0, 0, 1}))[0]
}

// defaultInterface reads the table in /proc/net/route, which lists the best route first.
func defaultInterface(routes string) string {
	const destination, mask, everywhere = 1, 7, "00000000"
	for line := range strings.Lines(routes) {
		if fields := strings.Fields(line); len(fields) > mask && fields[destination] == everywhere &&
			fields[mask] == everywhere {
			return fields[0]
		}
	}
	return ""
}

func routable(networks []net.Addr) []netip.Addr {
	var addresses []netip.Addr
	for _, network := range networks {
		if prefix, err := netip.ParsePrefix(network.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
			addresses = append(addresses, prefix.Addr())
		}
	}
	return addresses
}

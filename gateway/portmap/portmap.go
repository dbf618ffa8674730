// Package portmap tells clients on which port the NFS programs listen (RFC 1833). It either answers on the
// portmapper's own port, or registers the programs with the host's rpcbind.
//
// Its table is fixed. It accepts no registrations, and forwards no calls.
package portmap

import (
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/gateway/rpc"
)

// Port is where clients expect the portmapper.
const Port = 111

const (
	program = 100000

	versionPortmap = 2 // Maps a program to a port. Versions 3 and 4, called rpcbind, map it to an address.
	versionRPCBind = 4

	procNull        = 0
	procSet         = 1
	procUnset       = 2
	procGet         = 3 // GETPORT in version 2, and GETADDR in the others.
	procDump        = 4
	procGetVersAddr = 9

	owner = "stowage"
)

// Mapping says where one version of a program listens.
type Mapping struct {
	Program, Version uint32
	Address          netip.AddrPort // An unspecified address stands for all of the host's.
	udp              bool
}

func (m Mapping) protocol() uint32 {
	if m.udp {
		return unix.IPPROTO_UDP
	}
	return unix.IPPROTO_TCP
}

// hosts returns the mapping's address in each address family in which it listens.
func (m Mapping) hosts() []netip.Addr {
	if m.Address.Addr() == netip.IPv6Unspecified() {
		return []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()}
	}
	return []netip.Addr{m.Address.Addr()}
}

// universalAddress formats a host and the mapping's port as RFC 5665, section 5.2.3, says.
func (m Mapping) universalAddress(host netip.Addr) string {
	return fmt.Sprintf("%s.%d.%d", host.WithZone(""), m.Address.Port()>>8, m.Address.Port()&0xff)
}

// write encodes the mapping as an rpcb, for one of its hosts.
func (m Mapping) write(w *rpc.Writer, host netip.Addr) {
	netID := "tcp"
	if m.udp {
		netID = "udp"
	}
	if host.Is6() {
		netID += "6"
	}
	w.Uint32(m.Program)
	w.Uint32(m.Version)
	w.String(netID)
	w.String(m.universalAddress(host))
	w.String(owner)
}

// table is the [rpc.Program].
type table struct{ mappings []Mapping }

// Register makes server a portmapper for programs, which listen on TCP. The own argument is the portmapper's address,
// on both TCP and UDP.
func Register(server *rpc.Server, own netip.AddrPort, programs []Mapping) {
	t := &table{}
	for version := uint32(versionPortmap); version <= versionRPCBind; version++ {
		t.mappings = append(t.mappings, Mapping{program, version, own, false}, Mapping{program, version, own, true})
		server.Register(program, version, t)
	}
	t.mappings = append(t.mappings, programs...)
}

func (*table) Closed(*rpc.Conn) {}

func (t *table) Serve(call *rpc.Call) {
	switch {
	case call.Proc == procNull:
	case call.Proc == procSet || call.Proc == procUnset:
		call.Reply.Bool(false)
	case call.Proc == procGet && call.Version == versionPortmap:
		t.getPort(call)
	case call.Proc == procGet, call.Proc == procGetVersAddr && call.Version == versionRPCBind:
		t.getAddress(call)
	case call.Proc == procDump:
		t.dump(call)
	default: // This includes the procedures that would forward a call: CALLIT, BCAST and INDIRECT.
		call.Reject(rpc.ProcUnavail)
	}
	if call.Args.Err() != nil {
		call.Reject(rpc.GarbageArgs)
	}
}

// find returns a program's mapping. Unless exact is set, any version will do, as with rpcbind: all versions share a
// port, and the program itself then tells the client which it has.
func (t *table) find(number, version, protocol uint32, exact bool) (Mapping, bool) {
	for _, m := range t.mappings {
		if m.Program == number && m.protocol() == protocol && (!exact || m.Version == version) {
			return m, true
		}
	}
	return Mapping{}, false
}

func (t *table) getPort(call *rpc.Call) {
	m, _ := t.find(call.Args.Uint32(), call.Args.Uint32(), call.Args.Uint32(), false)
	call.Reply.Uint32(uint32(m.Address.Port())) // Zero means that the program is not served.
}

// getAddress answers for the transport on which the call arrived, whichever the arguments name (RFC 1833, 2.2.1).
func (t *table) getAddress(call *rpc.Call) {
	transport := Mapping{udp: call.Conn.IsDatagram()}
	m, found := t.find(call.Args.Uint32(), call.Args.Uint32(), transport.protocol(), call.Proc == procGetVersAddr)
	called, address := call.Conn.LocalAddr(), ""
	for _, host := range m.hosts() {
		if found && host.Is4() == called.Is4() {
			if host.IsUnspecified() {
				host = called
			}
			address = m.universalAddress(host)
		}
	}
	call.Reply.String(address)
}

func (t *table) dump(call *rpc.Call) {
	w := &call.Reply
	for _, m := range t.mappings {
		if call.Version == versionPortmap {
			w.Bool(true)
			w.Uint32(m.Program)
			w.Uint32(m.Version)
			w.Uint32(m.protocol())
			w.Uint32(uint32(m.Address.Port()))
			continue
		}
		for _, host := range m.hosts() {
			w.Bool(true)
			m.write(w, host)
		}
	}
	w.Bool(false)
}

package rpc

import (
	"context"
	"errors"
	"net"
	"net/netip"

	"golang.org/x/sys/unix"
)

const (
	maxDatagramBytes = 2 << 10
	// maxAmplification bounds a reply's size as a multiple of its call's. Anyone can forge the source of a datagram,
	// and so aim the reply at a third party.
	maxAmplification = 2
)

// ListenUDP returns a socket for [Server.ServeDatagrams].
func ListenUDP(ctx context.Context, config *net.ListenConfig, address string) (*net.UDPConn, error) {
	bound, err := config.ListenPacket(ctx, "udp", address)
	if err != nil {
		return nil, err
	}
	socket := bound.(*net.UDPConn)
	if err := reportDestinations(socket); err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return socket, nil
}

// ServeDatagrams answers calls over UDP until socket is closed, and then returns nil. The server's programs must
// answer each call at once, without [Call.Defer].
func (s *Server) ServeDatagrams(socket *net.UDPConn) error {
	message, control := make([]byte, maxDatagramBytes), make([]byte, unix.CmsgSpace(unix.SizeofInet6Pktinfo))
	for {
		size, controlSize, _, from, err := socket.ReadMsgUDPAddrPort(message, control)
		if errors.Is(err, net.ErrClosed) {
			return nil
		}
		if err != nil {
			return err
		}
		call := Call{Args: NewReader(message[:size]), Reply: beginRecord(), Size: size, Conn: &Conn{
			server: s, remote: netip.AddrPortFrom(from.Addr().Unmap(), from.Port()),
			local: destinationOf(control[:controlSize]),
		}}
		if call.XID = call.Args.Uint32(); call.Args.Uint32() == msgCall && call.route() {
			if call.Reply.Len()-markBytes > maxAmplification*size {
				call.Reject(SystemErr)
			}
			// Returning the control message makes the reply leave from the address that was called. If the reply is
			// lost, the client asks again.
			_, _, _ = socket.WriteMsgUDPAddrPort(call.Reply.Bytes()[markBytes:], control[:controlSize], from)
		}
		call.Reply.endRecord().Release()
	}
}

// reportDestinations makes the kernel say to which of the host's addresses each datagram was sent.
func reportDestinations(socket *net.UDPConn) (err error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	controlErr := raw.Control(func(fd uintptr) {
		// The first option covers IPv4 too, but only an IPv6 socket has it.
		if err = unix.SetsockoptInt(int(fd), unix.SOL_IPV6, unix.IPV6_RECVPKTINFO, 1); err != nil {
			err = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_PKTINFO, 1)
		}
	})
	return errors.Join(controlErr, err)
}

// destinationOf reads the local address from an in6_pktinfo or an in_pktinfo.
func destinationOf(control []byte) netip.Addr {
	_, info, _, _ := unix.ParseOneSocketControlMessage(control)
	switch len(info) {
	case unix.SizeofInet6Pktinfo:
		return netip.AddrFrom16([16]byte(info)).Unmap()
	case unix.SizeofInet4Pktinfo:
		return netip.AddrFrom4([4]byte(info[4:])) // ipi_spec_dst follows ipi_ifindex.
	}
	return netip.IPv4Unspecified()
}

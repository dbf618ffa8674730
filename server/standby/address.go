package standby

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/ndp"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// addressLifetimeSeconds is how long the kernel keeps the address after its last renewal, such as after a kill -9.
const addressLifetimeSeconds = 5

var ethernetBroadcast = net.HardwareAddr{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}

// floatingAddress is an [Address] on one of this host's Ethernet interfaces.
type floatingAddress struct {
	prefix netip.Prefix
	device string // Its index would change if the interface were created again, as a VLAN's or a bond's can be.
}

// FindAddress returns the floating address on the interface whose network contains it. It changes nothing, but checks
// what it can, so that a standby does not find out during a takeover that it cannot hold the address.
func FindAddress(prefix netip.Prefix) (Address, error) {
	device, err := findInterface(prefix.Addr())
	if err != nil {
		return nil, err
	}
	if len(device.HardwareAddr) != len(ethernetBroadcast) {
		return nil, fmt.Errorf("the floating address belongs on %s, which is not an Ethernet interface; "+
			"Stowage cannot announce it there, so use Pacemaker instead of --standby", device.Name)
	}
	address := &floatingAddress{prefix: prefix, device: device.Name}
	if err := address.checkRights(device); err != nil {
		return nil, fmt.Errorf("--floating-address needs CAP_NET_ADMIN, CAP_NET_RAW and AF_PACKET sockets (%w); "+
			"run as root, and under systemd install /usr/share/stowage/standby.conf as a drop-in", err)
	}
	return address, nil
}

func findInterface(floating netip.Addr) (*net.Interface, error) {
	all, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return nil, fmt.Errorf("listing this host's addresses: %w", err)
	}
	index, longest := 0, -1
	for _, found := range all {
		switch own, _ := netip.ParsePrefix(found.IPNet.String()); {
		case own.Addr() == floating && found.ValidLft > addressLifetimeSeconds:
			return nil, fmt.Errorf("%s is one of this host's own addresses; "+
				"remove it from the network configuration, or choose another for --floating-address", floating)
		case own.Addr() != floating && own.Contains(floating) && own.Bits() > longest:
			index, longest = found.LinkIndex, own.Bits()
		}
	}
	if index == 0 {
		return nil, fmt.Errorf("no interface is in the network of the floating address %s; "+
			"give this host an address of its own in that network", floating)
	}
	return net.InterfaceByIndex(index)
}

func (a *floatingAddress) checkRights(device *net.Interface) error {
	const needed = 1<<unix.CAP_NET_ADMIN | 1<<unix.CAP_NET_RAW
	var held [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &held[0]); err != nil {
		return err
	}
	if held[0].Effective&needed != needed {
		return unix.EPERM
	}
	if a.prefix.Addr().Is6() {
		return nil
	}
	client, err := arp.Dial(device)
	if err != nil {
		return err
	}
	return client.Close()
}

func (a *floatingAddress) String() string { return a.prefix.String() }

func (a *floatingAddress) change(call func(netlink.Link, *netlink.Addr) error) error {
	link, err := netlink.LinkByName(a.device)
	if err != nil {
		return err
	}
	ip := a.prefix.Addr()
	// The preferred lifetime is 0 and there is no route, so that this host's own connections keep their source address.
	return call(link, &netlink.Addr{
		IPNet:    &net.IPNet{IP: ip.AsSlice(), Mask: net.CIDRMask(a.prefix.Bits(), ip.BitLen())},
		ValidLft: addressLifetimeSeconds, Flags: unix.IFA_F_NODAD | unix.IFA_F_NOPREFIXROUTE,
	})
}

func (a *floatingAddress) Renew() error { return a.change(netlink.AddrReplace) }

func (a *floatingAddress) Drop() error {
	if err := a.change(netlink.AddrDel); !errors.Is(err, unix.EADDRNOTAVAIL) {
		return err
	}
	return nil
}

func (a *floatingAddress) Announce() error {
	device, err := net.InterfaceByName(a.device)
	if err != nil {
		return err
	}
	if a.prefix.Addr().Is4() {
		return announceByARP(device, a.prefix.Addr())
	}
	return announceByNDP(device, a.prefix.Addr())
}

// announceByARP sends an ARP announcement: RFC 5227, 2.3.
func announceByARP(device *net.Interface, ip netip.Addr) error {
	unknown := make(net.HardwareAddr, len(ethernetBroadcast))
	packet, err := arp.NewPacket(arp.OperationRequest, device.HardwareAddr, ip, unknown, ip)
	if err != nil {
		return err
	}
	client, err := arp.Dial(device)
	if err != nil {
		return err
	}
	return errors.Join(client.WriteTo(packet, ethernetBroadcast), client.Close())
}

// announceByNDP sends an unsolicited neighbor advertisement: RFC 4861, 7.2.6.
func announceByNDP(device *net.Interface, ip netip.Addr) error {
	conn, _, err := ndp.Listen(device, ndp.Addr(ip.String()))
	if err != nil {
		return err
	}
	advertisement := &ndp.NeighborAdvertisement{
		Override: true, TargetAddress: ip,
		Options: []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Target, Addr: device.HardwareAddr}},
	}
	return errors.Join(conn.WriteTo(advertisement, nil, netip.IPv6LinkLocalAllNodes()), conn.Close())
}

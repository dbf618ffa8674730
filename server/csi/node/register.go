package node

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/csi/fleet"
)

const (
	registerInterval = 10 * time.Second
	registerTimeout  = 15 * time.Second
	maxAddresses     = 16 // The most that an appliance accepts for one node.
)

// registration keeps the node registered with one appliance.
type registration struct {
	node          string
	appliance     *fleet.Appliance
	initiatorName func() (string, error)
	log           *slog.Logger
	wanted        atomic.Bool // Set by the first attempt. StayRegistered waits for it.

	mu       sync.Mutex // Guards the rest, and is held during a registration.
	iqn      string     // The host's last known initiator name.
	detected []string   // The node's addresses at the last successful registration.
	accepted []string   // Those of the addresses that the appliance accepted.
	outcome  string     // The result of the last attempt, so that only changes are logged.
}

// Register registers the node with every appliance, and logs what fails.
func (s *Service) Register(ctx context.Context) {
	var group sync.WaitGroup
	for _, registration := range s.registrations {
		group.Go(func() { _, _ = registration.register(ctx) })
	}
	group.Wait()
}

// StayRegistered renews the registrations periodically until ctx ends, so that grants follow a change of the node's
// address. It starts renewing a registration only after the first attempt.
func (s *Service) StayRegistered(ctx context.Context) {
	var group sync.WaitGroup
	for _, registration := range s.registrations {
		group.Go(func() {
			for ticks := time.Tick(registerInterval); ; {
				select {
				case <-ctx.Done():
					return
				case <-ticks:
					if registration.wanted.Load() {
						_, _ = registration.register(ctx)
					}
				}
			}
		})
	}
	group.Wait()
}

// register sends the node's source addresses and initiator name to the appliance, and returns the appliance's address
// to mount from.
func (r *registration) register(ctx context.Context) (netip.Addr, error) {
	r.wanted.Store(true)
	ctx, cancel := context.WithTimeout(ctx, registerTimeout)
	defer cancel()
	r.mu.Lock()
	defer r.mu.Unlock()

	server, err := r.registerLocked(ctx)
	outcome := fmt.Sprint(r.accepted, server, err)
	switch {
	case outcome == r.outcome:
	case err != nil:
		r.log.Error("the node is not registered", "error", err)
	default:
		r.log.Info("the node is registered", "addresses", r.accepted, "server", server)
	}
	r.outcome = outcome
	return server, err
}

func (r *registration) registerLocked(ctx context.Context) (netip.Addr, error) {
	info, err := r.appliance.Info(ctx)
	if err != nil {
		return netip.Addr{}, r.appliance.WrapError(err)
	}
	server, err := serverAddress(ctx, r.appliance, info)
	if err != nil {
		return server, err
	}
	required, optional, err := sourceAddresses(r.appliance, info, server)
	if err != nil {
		return server, err
	}
	iqn, err := r.initiatorName()
	if err != nil {
		return server, fmt.Errorf("reading the initiator's name: %w", err)
	}
	// If iscsid has its own mount namespace, the name cannot be read while iscsid restarts. Registering an empty name
	// would fence the node from all of its disks, so keep the last one.
	r.iqn = cmp.Or(iqn, r.iqn)
	try := func(addresses []string) error {
		_, err := r.appliance.RegisterNode(ctx, r.node, api.RegisterNode{IQN: r.iqn, Addresses: addresses})
		if err == nil {
			r.accepted = addresses
		}
		return r.appliance.WrapError(err)
	}

	all := slices.Concat(required, optional)
	first := all
	if slices.Equal(all, r.detected) {
		first = r.accepted
	}
	if err = try(first); isConflict(err) && len(optional) > 0 {
		// One of the optional addresses exists on other nodes too, as a local bridge's does. Add them one at a time,
		// and skip those that conflict.
		err = try(required)
		for _, address := range optional {
			if err == nil {
				if err = try(append(slices.Clone(r.accepted), address)); isConflict(err) {
					err = nil
				}
			}
		}
	}
	r.detected = nil
	if err == nil {
		r.detected = all
	}
	return server, err
}

func isConflict(err error) bool {
	code := api.CodeOf(err)
	return code == api.CodeAlreadyExists || code == api.CodeInUse
}

// serverAddress returns the appliance's IP address to mount from. A hostname would not do, because the host's iscsid
// and kernel may be unable to resolve a name that the pod can.
func serverAddress(ctx context.Context, appliance *fleet.Appliance, info api.Info) (netip.Addr, error) {
	if network := appliance.StorageNetwork; network.IsValid() {
		for _, text := range append([]string{info.Host}, info.Addresses...) {
			if address, err := netip.ParseAddr(text); err == nil && network.Contains(address) {
				return address, nil
			}
		}
		return netip.Addr{}, api.Errorf(api.CodePrecondition,
			"appliance %q has no address in the storage network %s, only %v; correct storageNetwork",
			appliance.Name, network, info.Addresses)
	}
	addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", info.Host)
	if err != nil {
		return netip.Addr{}, api.Errorf(api.CodeUnavailable,
			"appliance %q advertises a host that this node cannot resolve: %v; correct --advertise",
			appliance.Name, err)
	}
	// Choose the same address each time, and prefer the address family that reached the API.
	seen, _ := netip.ParseAddr(info.ClientAddress)
	for i := range addresses {
		addresses[i] = addresses[i].Unmap()
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return addresses[max(0, slices.IndexFunc(addresses, func(a netip.Addr) bool { return a.Is4() == seen.Is4() }))], nil
}

// sourceAddresses returns the addresses that the node's storage traffic comes from now, and those that it may come
// from later.
func sourceAddresses(
	appliance *fleet.Appliance, info api.Info, server netip.Addr,
) (required, optional []string, err error) {
	if appliance.NAT {
		// The cluster translates the source to the address of the interface that leads to the appliance's pod, which
		// changes when that pod moves. A mount that reconnected before the next registration would be refused, so
		// register every candidate in advance.
		optional, err = ownAddresses()
		optional = slices.DeleteFunc(optional, func(address string) bool { return address == info.ClientAddress })
		return []string{info.ClientAddress}, optional[:min(len(optional), maxAddresses-1)], err
	}
	// Connecting a UDP socket chooses a route and sends nothing.
	route, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(server, uint16(info.APIPort))))
	if err != nil {
		return nil, nil, api.Errorf(api.CodeUnavailable, "this node has no route to appliance %q at %s: %v",
			appliance.Name, server, err)
	}
	defer route.Close()
	source := route.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap().String()
	// If a router translates addresses, the appliance sees the same source as on this API call. With a storage
	// network, though, the API call may have used another network.
	seen, err := netip.ParseAddr(info.ClientAddress)
	if err == nil && !appliance.StorageNetwork.IsValid() && !seen.IsLoopback() {
		return slices.Compact([]string{info.ClientAddress, source}), nil, nil
	}
	return []string{source}, nil, nil
}

// ownAddresses returns the routable addresses of the interfaces that are up.
func ownAddresses() ([]string, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	var own []string
	for _, device := range interfaces {
		if device.Flags&net.FlagUp == 0 || device.Flags&net.FlagLoopback != 0 {
			continue
		}
		addresses, _ := device.Addrs() // A pod's interface may have gone since it was listed.
		for _, address := range addresses {
			if network, ok := address.(*net.IPNet); ok && network.IP.IsGlobalUnicast() {
				own = append(own, network.IP.String())
			}
		}
	}
	slices.Sort(own)
	return slices.Compact(own), nil
}

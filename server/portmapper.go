package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"time"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/gateway/nfs3"
	"stowage.dev/stowage/gateway/nfs4"
	"stowage.dev/stowage/gateway/nlm"
	"stowage.dev/stowage/gateway/portmap"
	"stowage.dev/stowage/gateway/rpc"
)

const (
	standardNFSPort = 2049
	// registerInterval is how soon an rpcbind that has restarted learns of Stowage again.
	registerInterval = 10 * time.Second
)

// PortmapperAddress is the setting --portmapper.
type PortmapperAddress struct {
	Address
	given bool // Otherwise the portmapper starts only once a volume is served over NFSv3.
}

// Set reads an address, or a word for off.
func (p *PortmapperAddress) Set(text string) error {
	p.given = true
	return p.Address.Set(text)
}

// complete fills in the default. An NFSv3 client retries a lock request for ever if nothing answers on the portmapper's
// port, so the host's main NFS server takes that port too. A server on another NFS port may be one of several.
func (p *PortmapperAddress) complete(nfs Address, root bool) {
	if !p.given && root && nfs.port() == standardNFSPort {
		host, _, _ := net.SplitHostPort(string(nfs)) // Address.Set has validated it.
		p.Address = Address(net.JoinHostPort(host, strconv.Itoa(portmap.Port)))
	}
}

func (a *Appliance) startPortmapper() {
	s := &service{name: "portmapper", eventKind: "portmapper.failed", run: a.runPortmapper}
	if !a.config.Portmapper.given {
		s.needed = a.access.FirstServed(access.NFS3)
	}
	a.startService(s, 2*drainTimeout)
}

// runPortmapper serves the portmapper's port. If it can't have the standard port, it registers with the host's rpcbind.
func (a *Appliance) runPortmapper(ctx context.Context, started func(health func() error)) error {
	at := a.nfsPort.address
	programs := []portmap.Mapping{
		{Program: nfs3.Program, Version: nfs3.Version, Address: at},
		{Program: nfs4.Program, Version: nfs4.Version, Address: at},
		{Program: nfs3.MountProgram, Version: nfs3.Version, Address: at},
		{Program: nlm.Program, Version: nlm.Version, Address: at},
	}
	stream, bindErr := a.bind(ctx, "portmapper", a.config.Portmapper.Address)
	if bindErr == nil {
		return a.servePortmapper(ctx, started, stream, programs)
	}
	if a.config.Portmapper.port() != portmap.Port {
		return bindErr
	}
	for {
		taken, err := portmap.RegisterWithRPCBind(ctx, portmap.RPCBindSocket, programs)
		if ctx.Err() != nil {
			return nil
		} else if err != nil {
			return fmt.Errorf("%w. Also, %w", bindErr, err)
		}
		for _, m := range taken {
			// A host that mounts NFSv3 itself runs the kernel's lock manager, which refuses Stowage's handles too.
			if m.Program != nlm.Program {
				return fmt.Errorf("the host's rpcbind has program %d version %d at another address; stop that NFS "+
					"server, or remove a stale entry with `rpcinfo -d %[1]d %[2]d`", m.Program, m.Version)
			}
		}
		started(nil)
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(registerInterval):
		}
	}
}

// servePortmapper answers on stream, and on the UDP port of the same number, until ctx ends.
func (a *Appliance) servePortmapper(
	ctx context.Context, started func(health func() error), stream net.Listener, programs []portmap.Mapping,
) error {
	defer stream.Close()
	config := net.ListenConfig{Control: a.config.Standby.FloatingAddress.allowBind}
	datagrams, err := rpc.ListenUDP(ctx, &config, stream.Addr().String())
	if err != nil {
		return err
	}
	defer datagrams.Close()
	calls := rpc.NewServer(a.log)
	portmap.Register(calls, netip.MustParseAddrPort(stream.Addr().String()), programs)
	ended := make(chan error, 2)
	go func() { ended <- calls.Serve(stream) }()
	go func() { ended <- calls.ServeDatagrams(datagrams) }()
	started(nil)
	select {
	case <-ctx.Done():
	case err = <-ended:
	}
	return errors.Join(err, part{"the portmapper", drainTimeout, calls.Shutdown}.stopInTime())
}

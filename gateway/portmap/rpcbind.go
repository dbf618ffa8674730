package portmap

import (
	"context"
	"fmt"
	"net"
	"time"

	"stowage.dev/stowage/gateway/rpc"
)

// RPCBindSocket is where the host's rpcbind accepts registrations.
const RPCBindSocket = "/run/rpcbind.sock"

const registerTimeout = 5 * time.Second

// RegisterWithRPCBind registers programs with the rpcbind behind a Unix socket. It is safe to repeat. It never replaces
// a registration for another address, and returns the programs that have one.
//
// Nothing removes the registrations when Stowage stops. A client retries a refused connection for as long as it takes,
// but fails its I/O if rpcbind says that the program does not exist.
func RegisterWithRPCBind(ctx context.Context, socket string, programs []Mapping) (taken []Mapping, err error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return nil, fmt.Errorf("no rpcbind answers: %w", err)
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(registerTimeout)); err != nil {
		return nil, err
	}
	set := rpc.Procedure{Program: program, Version: versionRPCBind, Proc: procSet}
	for _, m := range programs {
		for _, host := range m.hosts() {
			var args rpc.Writer
			m.write(&args, host)
			results, err := rpc.Exchange(conn, set, args.Bytes())
			if err != nil {
				return nil, fmt.Errorf("registering with rpcbind: %w", err)
			}
			if !results.Bool() {
				taken = append(taken, m)
				break
			}
		}
	}
	return taken, nil
}

package nlm

import (
	"testing"

	"stowage.dev/stowage/gateway/rpc"
	"stowage.dev/stowage/gateway/rpc/rpctest"
)

func TestEveryLockIsRefusedAndEveryReleaseSucceeds(t *testing.T) {
	_, address := rpctest.Start(t, func(server *rpc.Server) { server.Register(Program, Version, Server{}) })
	c := rpctest.Dial(t, "127.0.0.1", address)
	var args rpc.Writer
	args.String("cookie")
	for proc, want := range map[uint32]uint32{1: 2, 2: 2, 3: 0, 4: 0, 20: 2, 21: 0, 22: 2} {
		results := c.Call(rpc.Procedure{Program: Program, Version: Version, Proc: proc}, args.Bytes())
		if cookie, stat := results.Opaque(8), results.Uint32(); string(cookie) != "cookie" || stat != want {
			t.Errorf("procedure %d gave the cookie %q and the status %d, want %d", proc, cookie, stat, want)
		}
	}
}

package server

import (
	"context"

	"stowage.dev/stowage/server/csi"
	"stowage.dev/stowage/server/csi/fleet"
)

// runCSI serves the CSI driver, which calls this appliance's API as any other client does.
func (a *Appliance) runCSI(ctx context.Context, started func(health func() error)) error {
	listener, err := csi.Listen(a.config.CSI)
	if err != nil {
		return err
	}
	defer listener.Close()
	driver, err := csi.New(csi.Options{
		Mode: csi.ModeAll, Fleet: fleet.Single(a.Local().Config()), RegisterOnDemand: true,
		Version: a.version, Log: a.log,
	})
	if err != nil {
		return err
	}
	started(nil)
	return driver.Serve(ctx, listener)
}

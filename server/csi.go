package server

import (
	"context"
	"errors"
	"strings"

	"stowage.dev/stowage/server/csi"
	"stowage.dev/stowage/server/csi/fleet"
)

// startCSI serves the CSI driver, which calls this appliance's API as any other client does.
func (a *Appliance) startCSI() error {
	switch {
	case a.config.CSI == "" || strings.EqualFold(a.config.CSI, "off"):
		return nil
	case a.front == nil:
		return errors.New("--csi needs the API; give --api an address")
	}
	driver, err := csi.New(csi.Options{
		Mode: csi.ModeAll, Fleet: fleet.Single(a.Local().Config()), RegisterOnDemand: true, Version: a.version, Log: a.log,
	})
	if err != nil {
		return err
	}
	listener, err := csi.Listen(a.config.CSI)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	a.serve("CSI", func() error {
		defer close(done)
		return driver.Serve(ctx, listener)
	})
	a.onClose("CSI", func() error {
		cancel()
		<-done
		return nil
	})
	return nil
}

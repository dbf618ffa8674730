package server

import (
	"context"
	"path/filepath"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/gateway/iscsi"
	"stowage.dev/stowage/gateway/nfs3"
	"stowage.dev/stowage/gateway/nfs4"
	"stowage.dev/stowage/gateway/rpc"
	"stowage.dev/stowage/gateway/smb"
	"stowage.dev/stowage/store"
)

// startGateways serves the published volumes on each port that is on. All must be published first:
// an initiator that hears "target not found" gives its session up for good.
func (a *Appliance) startGateways(ctx context.Context) error {
	if a.iscsiPort != nil {
		target := iscsi.NewServer(iscsi.Options{Table: a.access, Advertise: string(a.config.Advertise), Logger: a.log})
		a.onStop("iSCSI", target.Shutdown)
		a.serve("iSCSI", func() error { return target.Serve(a.iscsiPort.Listener) })
	}
	var graceOver <-chan struct{}
	if a.nfsPort != nil {
		var err error
		if graceOver, err = a.startNFS(ctx); err != nil {
			return err
		}
	}
	if a.smbPort != nil {
		return a.startSMB(ctx, graceOver)
	}
	return nil
}

func (a *Appliance) startNFS(ctx context.Context) (graceOver <-chan struct{}, err error) {
	version4, err := nfs4.New(nfs4.Config{
		Table: a.access, StateDir: filepath.Join(a.config.DataDir, "nfs4"), Lease: a.config.NFSLease, Log: a.log,
		OnFault: func(err error) {
			a.events.Record(ctx, api.Event{Severity: api.SeverityError, Kind: "nfs.failed", Message: err.Error()})
		},
	})
	if err != nil {
		return nil, err
	}
	a.onClose("NFSv4", version4.Close)
	version3 := nfs3.New(a.access, a.config.NFSLease)
	a.onClose("NFSv3", func() error {
		version3.Close()
		return nil
	})
	calls := rpc.NewServer(a.log)
	version3.Register(calls)
	calls.Register(nfs4.Program, nfs4.Version, version4)
	a.onStop("NFS", calls.Shutdown)
	a.serve("NFS", func() error { return calls.Serve(a.nfsPort.Listener) })
	return version4.GraceOver(), nil
}

func (a *Appliance) startSMB(ctx context.Context, graceOver <-chan struct{}) error {
	shares, err := smb.Start(ctx, smb.Config{
		Table: a.access, StateDir: filepath.Join(a.config.DataDir, "smb"), Log: a.log, GraceOver: graceOver,
		OnFault: func(err error) {
			a.events.Record(ctx, api.Event{Severity: api.SeverityError, Kind: "smb.failed", Message: err.Error()})
		},
		OnFull: func(volume store.ID, advice string) {
			a.events.Record(ctx, api.Event{Severity: api.SeverityWarning, Kind: "smb.full", VolumeID: volume.String(), Message: advice})
		},
	})
	if err != nil {
		return err
	}
	a.onClose("SMB", shares.Close)
	a.serve("SMB", func() error { return shares.Serve(a.smbPort.Listener) })
	return nil
}

package server

import (
	"context"
	"errors"
	"path/filepath"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/gateway/idmap"
	"stowage.dev/stowage/gateway/iscsi"
	"stowage.dev/stowage/gateway/nfs3"
	"stowage.dev/stowage/gateway/nfs4"
	"stowage.dev/stowage/gateway/nlm"
	"stowage.dev/stowage/gateway/rpc"
	"stowage.dev/stowage/gateway/smb"
	"stowage.dev/stowage/store"
)

// startGateways serves the published volumes on each port that is turned on. Every volume must be published first,
// because an initiator that gets "target not found" gives up its session for good.
func (a *Appliance) startGateways() {
	if a.iscsiPort != nil {
		a.startService(&service{name: "iscsi", eventKind: "iscsi.failed", port: a.iscsiPort, run: a.runISCSI},
			2*drainTimeout)
	}
	var graceOver chan struct{} // Stays nil without NFS.
	if a.nfsPort != nil {
		graceOver = make(chan struct{})
		run := func(ctx context.Context, started func(func() error)) error { return a.runNFS(ctx, started, graceOver) }
		a.startService(&service{name: "nfs", eventKind: "nfs.failed", port: a.nfsPort, run: run}, nfsStopTimeout)
	}
	if a.config.Portmapper.Address != "" {
		a.startPortmapper()
	}
	if a.smbPort != nil {
		run := func(ctx context.Context, started func(func() error)) error { return a.runSMB(ctx, started, graceOver) }
		a.startService(&service{name: "smb", eventKind: "smb.failed", port: a.smbPort, run: run}, drainTimeout)
	}
}

func (a *Appliance) runISCSI(ctx context.Context, started func(health func() error)) error {
	target := iscsi.NewServer(iscsi.Options{Table: a.access, Advertise: string(a.config.Advertise), Logger: a.log})
	a.serve("iSCSI", func() error { return target.Serve(a.iscsiPort.Listener) })
	started(nil)
	<-ctx.Done()
	return part{"iSCSI", drainTimeout, target.Shutdown}.stopInTime()
}

// nfsStopTimeout leaves each of the three parts of the NFS server its own time.
const nfsStopTimeout = 4 * drainTimeout

// runNFS closes graceOver when the grace period has ended. It fails only before it has started.
func (a *Appliance) runNFS(ctx context.Context, started func(health func() error), graceOver chan<- struct{}) error {
	users := idmap.NewResolver(ctx, idmap.Config{
		Users: a.storage.Users, Directories: []idmap.Directory{idmap.Host{}},
		ManageGroups: a.config.NFSManageGIDs, Log: a.log,
	})
	version4, err := nfs4.New(nfs4.Config{
		Table: a.access, StateDir: filepath.Join(a.config.DataDir, "nfs4"), Lease: a.config.NFSLease, Log: a.log,
		Users: users,
		OnFault: func(err error) {
			a.events.Record(ctx, api.Event{Severity: api.SeverityError, Kind: "nfs.failed", Message: err.Error()})
		},
	})
	if err != nil {
		return err
	}
	version3 := nfs3.New(a.access, users, a.config.NFSLease)
	calls := rpc.NewServer(a.log)
	version3.Register(calls)
	calls.Register(nfs4.Program, nfs4.Version, version4)
	calls.Register(nlm.Program, nlm.Version, nlm.Server{})
	a.serve("NFS", func() error { return calls.Serve(a.nfsPort.Listener) })
	started(nil)
	select {
	case <-version4.GraceOver():
		close(graceOver)
	case <-ctx.Done():
	}
	<-ctx.Done()
	return stopParts([]part{
		{"NFSv4", drainTimeout, func(context.Context) error { return version4.Close() }},
		{"NFSv3", drainTimeout, func(context.Context) error { version3.Close(); return nil }},
		{"RPC", drainTimeout, calls.Shutdown},
	})
}

func (a *Appliance) runSMB(ctx context.Context, started func(health func() error), graceOver <-chan struct{}) error {
	shares, err := smb.Start(ctx, smb.Config{
		Table: a.access, StateDir: filepath.Join(a.config.DataDir, "smb"), Log: a.log, GraceOver: graceOver,
		Users: a.storage.Users.All,
		OnFault: func(err error) {
			a.events.Record(ctx, api.Event{Severity: api.SeverityError, Kind: "smb.failed", Message: err.Error()})
		},
		OnFull: func(volume store.ID, advice string) {
			a.events.Record(ctx, api.Event{Severity: api.SeverityWarning, Kind: "smb.full",
				VolumeID: volume.String(), Message: advice})
		},
	})
	if err != nil {
		return err
	}
	a.storage.Users.SetFollower(shares.FollowUsers)
	if err := shares.FollowUsers(ctx); err != nil { // A user may have changed during the start.
		return errors.Join(err, shares.Close())
	}
	a.serve("SMB", func() error { return shares.Serve(a.smbPort.Listener) })
	started(shares.Err)
	<-ctx.Done()
	return shares.Close()
}

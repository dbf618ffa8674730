// Package server assembles the appliance. It owns the settings, the data directory, and the order in which the parts
// start and stop.
package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/gateway/portmap"
	"stowage.dev/stowage/server/backup"
	"stowage.dev/stowage/server/events"
	"stowage.dev/stowage/server/notify"
	"stowage.dev/stowage/server/replicate"
	"stowage.dev/stowage/server/schedule"
	"stowage.dev/stowage/server/standby"
	"stowage.dev/stowage/server/storage"
	"stowage.dev/stowage/server/transfer"
	"stowage.dev/stowage/server/volumes"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/inventory"
)

const (
	// drainTimeout and flushTimeout bound the stop of each part, so that a part that hangs does not prevent the others
	// from flushing.
	drainTimeout = 15 * time.Second
	flushTimeout = time.Minute
)

// Appliance is a running server.
type Appliance struct {
	config      Config
	version     string
	log         *slog.Logger
	id          store.ID
	mainAddress netip.Addr

	apiPort, iscsiPort, nfsPort, smbPort *listener

	standby  *standby.Host // Nil without --standby.
	takeover standby.Takeover

	dataDirFilesystem string

	db          *inventory.DB
	dataDir     *dataDirProbe
	events      *events.Log
	access      *access.Table
	storage     *storage.Storage
	receivers   *notify.Service
	backups     *backup.Service
	transfers   *transfer.Service
	schedules   *schedule.Service
	api         *apiServer // Nil if the API is off.
	replication *replicate.Service

	parts    []part // In the order of their start.
	failed   chan error
	stopping atomic.Bool

	servicesMu sync.Mutex // Guards services.
	services   []*service
}

// part is something that must be stopped with the appliance.
type part struct {
	name    string
	timeout time.Duration
	stop    func(context.Context) error
}

func newAppliance(config Config, version string, log *slog.Logger) (*Appliance, error) {
	if err := config.complete(); err != nil {
		return nil, err
	}
	return &Appliance{config: config, version: version, log: log, mainAddress: findMainAddress(),
		failed: make(chan error, 1)}, nil
}

// Start returns an appliance that is ready. The context bounds only the start: call [Appliance.Stop] to end it.
func Start(ctx context.Context, config Config, version string, log *slog.Logger) (*Appliance, error) {
	if config.Standby.Enabled {
		return nil, errors.New("a server with --standby may have to exit at once, so it must be started by Run")
	}
	a, err := newAppliance(config, version, log)
	if err != nil {
		return nil, err
	}
	if err := a.start(ctx); err != nil {
		return nil, errors.Join(err, a.Stop())
	}
	return a, nil
}

func (a *Appliance) start(ctx context.Context) error {
	err := a.lockDataDir()
	if err != nil {
		return err
	}
	// Bind the ports early, so that a client that connects during the start waits instead of being refused.
	bindErr := a.bindPorts(ctx)
	if a.standby != nil {
		if bindErr != nil { // The other host may be able to serve everything.
			return bindErr
		}
		if err := a.standby.Activate(); err != nil {
			return err
		}
	}
	var first bool
	if a.id, first, err = loadIdentity(a.config.DataDir); err != nil {
		return err
	}
	if err := a.openStorage(ctx); err != nil {
		return err
	}
	// If a port is in use, existing volumes are still served on the other ports. An appliance without volumes has
	// nothing to serve, so it fails to start instead, which the user is more likely to notice.
	if bindErr != nil && len(a.access.Volumes()) == 0 {
		return bindErr
	}
	if err := a.startNotifications(); err != nil {
		return err
	}
	a.startTransfers()
	if err := a.openBackups(ctx); err != nil {
		return err
	}
	if err := a.startSchedules(); err != nil {
		return err
	}
	if err := a.startReplication(); err != nil {
		return err
	}
	// The API starts serving last, but is registered before the gateways. It therefore stops after them, and /readyz
	// reports their drain.
	if a.apiPort != nil {
		if a.api, err = a.newAPIServer(ctx); err != nil {
			return err
		}
	}
	a.startGateways()
	if a.api != nil {
		a.startService(&service{name: "api", eventKind: "api.failed", port: a.apiPort, run: a.api.run}, drainTimeout)
	}
	if a.config.servesCSI() {
		a.startService(&service{name: "csi", eventKind: "csi.failed", run: a.runCSI}, drainTimeout)
	}
	a.announce(ctx, first)
	return nil
}

// bindPorts returns the failures of the ports that are on by default.
func (a *Appliance) bindPorts(ctx context.Context) error {
	var errs [3]error
	a.apiPort, errs[0] = a.listen(ctx, "api", a.config.API)
	a.iscsiPort, errs[1] = a.listen(ctx, "iscsi", a.config.ISCSI)
	a.nfsPort, errs[2] = a.listen(ctx, "nfs", a.config.NFS)
	a.smbPort, _ = a.listen(ctx, "smb", a.config.SMB) // Its service reports the failure.
	return errors.Join(errs[:]...)
}

func (a *Appliance) openStorage(ctx context.Context) (err error) {
	if a.db, err = a.openInventory(); err != nil {
		return err
	}
	a.onClose("the inventory", a.db.Close)
	a.dataDir = &dataDirProbe{dir: a.config.DataDir, db: a.db}
	if a.events, err = events.New(a.db, a.log); err != nil {
		return err
	}
	a.onClose("the event log", a.events.Close)
	a.recordStandbyEvents()
	if err := a.applyRestoredSettings(ctx); err != nil {
		return err
	}
	a.access = access.NewTable(a.events)
	a.storage, err = storage.Open(ctx, storage.Config{
		Inventory: a.db, Events: a.events, Access: a.access,
		DataDir: a.config.DataDir, DefaultPool: a.config.DefaultPool, TrashKeep: a.config.TrashKeep,
		ForceWritethrough: a.standby != nil, Failover: a.poolFailover(),
		Endpoints: volumes.Endpoints{
			ISCSI: a.endpoint(a.iscsiPort), NFS: a.endpoint(a.nfsPort), SMB: a.endpoint(a.smbPort),
			Portmapper: a.config.Portmapper.port() == portmap.Port,
		},
	})
	if err != nil {
		return err
	}
	a.storage.AddAlarms(a.standbyAlarms)
	a.storage.AddAlarms(a.serviceAlarms)
	a.parts = append(a.parts, part{"the volumes", flushTimeout, a.storage.Close})
	return nil
}

// endpoint returns where clients reach a gateway's listener, which may be nil.
func (a *Appliance) endpoint(l *listener) volumes.Endpoint {
	return volumes.Endpoint{Host: a.host(l), Port: l.port()}
}

func (a *Appliance) announce(ctx context.Context, first bool) {
	if os.Geteuid() != 0 {
		a.log.Warn("running without root: all files of a file volume belong to this user, whoever writes them")
	}
	a.events.Record(ctx, api.Event{Kind: "appliance.started", Message: "Stowage " + a.version + " started"})
	a.log.Info("ready", "data", a.config.DataDir,
		"api", a.apiPort.String(), "iscsi", a.iscsiPort.String(), "nfs", a.nfsPort.String(), "smb", a.smbPort.String())
	if first && a.api != nil {
		a.log.Info("to sign in to the web UI at " + a.api.browserURL() +
			", paste the token that `stowage token create web --role admin` prints")
	}
}

// onStop registers a function to call when the appliance stops. The functions run in reverse order.
func (a *Appliance) onStop(name string, stop func(context.Context) error) {
	a.parts = append(a.parts, part{name, drainTimeout, stop})
}

func (a *Appliance) onClose(name string, stop func() error) {
	a.onStop(name, func(context.Context) error { return stop() })
}

// serve runs a server's accept loop. The loop fails only if its listener is broken, which takes a restart to repair, so
// a failure stops the appliance.
func (a *Appliance) serve(name string, loop func() error) {
	go func() {
		if err := loop(); err != nil && !a.stopping.Load() {
			select {
			case a.failed <- fmt.Errorf("%s failed: %w", name, err):
			default:
			}
		}
	}()
}

// every runs work in the background, once in each interval, until the appliance stops.
func (a *Appliance) every(name string, interval time.Duration, work func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
				work(ctx)
			}
		}
	}()
	a.onClose(name, func() error {
		cancel()
		<-done
		return nil
	})
}

// Stop drains the gateways, flushes the volumes and unlocks the data directory. It may be called again.
func (a *Appliance) Stop() error {
	if a.stopping.Swap(true) {
		return nil
	}
	return stopParts(a.parts)
}

// stopParts stops parts in the reverse order of their start.
func stopParts(parts []part) error {
	var errs []error
	for _, part := range slices.Backward(parts) {
		if err := part.stopInTime(); err != nil {
			errs = append(errs, fmt.Errorf("stopping %s: %w", part.name, err))
		}
	}
	return errors.Join(errs...)
}

// stopInTime gives up on a part that ignores its deadline, as one does that is blocked on a hung disk.
func (p part) stopInTime() error {
	ctx, cancel := context.WithTimeout(context.Background(), p.timeout)
	defer cancel()
	stopped := make(chan error, 1)
	go func() { stopped <- p.stop(ctx) }()
	select {
	case err := <-stopped:
		return err
	case <-time.After(p.timeout + time.Second):
		return fmt.Errorf("it did not end within %s", p.timeout)
	}
}

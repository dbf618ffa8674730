package server

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
)

// maxThreads exceeds the number of threads that the gateways' limits allow to block on a hung pool. Go's default would
// crash the process at 10,000.
const maxThreads = 30_000

// Run serves until ctx ends or a part fails. Under systemd it reports readiness and feeds the watchdog.
func Run(ctx context.Context, config Config, version string, logTo io.Writer) error {
	debug.SetMaxThreads(maxThreads)
	options := &slog.HandlerOptions{Level: config.LogLevel}
	log := slog.New(slog.NewTextHandler(logTo, options))
	if config.LogJSON {
		log = slog.New(slog.NewJSONHandler(logTo, options))
	}
	a, err := Start(ctx, config, version, log)
	if err != nil {
		return err
	}
	a.notify(daemon.SdNotifyReady)
	err = a.wait(ctx)
	a.notify(daemon.SdNotifyStopping)
	log.Info("stopping: draining the clients' requests, and flushing")
	if err := errors.Join(err, a.Stop()); err != nil {
		return err
	}
	log.Info("stopped")
	return nil
}

func (a *Appliance) wait(ctx context.Context) error {
	const beatsPerTimeout = 3
	timeout, err := daemon.SdWatchdogEnabled(false)
	if err != nil {
		return err
	}
	beat := time.Tick(timeout / beatsPerTimeout) // Nil with no watchdog.
	for {
		select {
		case <-ctx.Done():
			return nil
		case err := <-a.failed:
			return err
		case <-beat:
			// These calls take the locks that all work needs, so a deadlock trips the watchdog. They touch no
			// disk, because a restart would not repair a hung pool, and would stall the other pools.
			a.storage.Volumes.Summaries()
			a.access.ByName("")
			a.notify(daemon.SdNotifyWatchdog)
		}
	}
}

func (a *Appliance) notify(state string) {
	if _, err := daemon.SdNotify(false, state); err != nil {
		a.log.Warn("systemd could not be notified", "state", state, "error", err)
	}
}

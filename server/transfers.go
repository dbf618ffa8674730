package server

import (
	"context"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/transfer"
)

func (a *Appliance) startTransfers() {
	s := a.storage
	a.transfers = transfer.New(transfer.Config{
		Volumes: s.Volumes, Snapshots: s.Snapshots, Pools: s.Pools, Jobs: s.Jobs, Report: s.Report,
		Ledger: s.Space.Ledger, Quota: func(ctx context.Context) *api.Quota { return s.Catalog.For(ctx).Quota() },
	})
	a.every("the removal of exports' snapshots", time.Minute, func(ctx context.Context) {
		_ = a.transfers.RemoveLeftovers(ctx) // A snapshot that is busy or offline is removed at a later call.
	})
}

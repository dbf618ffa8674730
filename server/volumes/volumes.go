// Package volumes handles the API's requests about volumes: create, clone, adopt, change, grant, delete and list.
//
// Each request does the same things in order. It validates its input, takes the volume's lock, commits the new record
// to the catalog, and calls the reconciler, which changes the pool and publishes the volume. create.go shows all of
// that for one create. Every error that the API's methods return is an [*api.Error].
package volumes

import (
	"time"

	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/exports"
	"stowage.dev/stowage/server/grants"
	"stowage.dev/stowage/server/jobs"
	"stowage.dev/stowage/server/nodes"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/server/protection"
	"stowage.dev/stowage/server/reconcile"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/server/space"
	"stowage.dev/stowage/server/usage"
	"stowage.dev/stowage/store/inventory"
)

// Endpoint is where clients reach a gateway. The port is zero if the gateway is off.
type Endpoint struct {
	Host string
	Port int
}

// Endpoints holds the endpoint of each gateway.
type Endpoints struct {
	ISCSI, NFS, SMB Endpoint
	Portmapper      bool // Clients can find the NFS port by themselves.
}

// Config is what a Service works with.
type Config struct {
	Inventory  *inventory.DB // For listings.
	Pools      *pools.Set
	Nodes      *nodes.Registry
	Groups     grants.Groups
	Catalog    *catalog.Catalog
	Usage      *usage.Tracker
	Space      *space.Accountant
	Exports    *exports.Publisher
	Reconciler *reconcile.Reconciler
	Jobs       *jobs.Runner
	Protection *protection.Registry
	Report     *report.Reporter
	Now        func() time.Time

	Users     Users
	Endpoints Endpoints
	TrashKeep time.Duration // How long a deleted volume stays in the trash.
}

// Service manages volumes. It is safe for concurrent use.
type Service struct {
	Config
	creator *creator
	lists   *accessLists
	sharing sharing
}

// New returns a Service.
func New(config Config) *Service {
	s := &Service{Config: config}
	s.sharing = sharing{users: s.Users, smb: &s.Endpoints.SMB}
	s.lists = &accessLists{
		catalog: s.Catalog, exports: s.Exports, reconciler: s.Reconciler, nodes: s.Nodes, groups: s.Groups,
		report: s.Report,
	}
	s.creator = &creator{
		pools: s.Pools, catalog: s.Catalog, space: s.Space, reconciler: s.Reconciler, jobs: s.Jobs, report: s.Report,
		now: s.Now, lists: s.lists, sharing: s.sharing,
	}
	return s
}

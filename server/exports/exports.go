// Package exports publishes volumes to the gateways. It turns a volume's record into an [access.Export], and opens the
// volume's data when a gateway attaches a client.
package exports

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/gateway/throttle"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/grants"
	"stowage.dev/stowage/server/nodes"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/server/revocations"
	"stowage.dev/stowage/server/usage"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/pool"
)

const (
	// When an entire pool comes online or goes offline, no caller waits for the fence, so stuck requests get little
	// time.
	bulkFenceTimeout = 2 * time.Second
	bulkConcurrency  = 16
)

// Config is what a Publisher works with.
type Config struct {
	Access  *access.Table
	Catalog *catalog.Catalog
	Nodes   *nodes.Registry
	Groups  grants.Groups
	Usage   *usage.Tracker
	// Revocations are enforced on top of the grants in the catalog.
	Revocations *revocations.Tracker
	// FenceTimeout bounds the wait for a client's requests to end.
	FenceTimeout time.Duration
}

// Publisher keeps the access table in step with the catalog. It is safe for concurrent use.
type Publisher struct {
	config Config

	mu      sync.Mutex // Guards volumes, and the users of each publication.
	volumes map[store.ID]*publication
}

type publication struct {
	users int

	mu          sync.Mutex // Held while the access table is changed, and never during I/O. Guards the rest.
	backing     *backing
	suspended   string // Why [Publisher.Suspend] keeps clients away.
	handingOver bool   // The backing stays, although the volume may have another pool.
}

// NewPublisher returns a Publisher that has published nothing yet.
func NewPublisher(config Config) *Publisher {
	return &Publisher{config: config, volumes: map[store.ID]*publication{}}
}

// Publish tells the gateways a volume's current state, and waits for the requests in flight that the new state does not
// allow. The change stays in effect even if the wait fails.
func (p *Publisher) Publish(ctx context.Context, v *catalog.Volume) error {
	return p.publish(ctx, v, p.config.FenceTimeout)
}

// PublishAll publishes many volumes, with a short wait for each. It calls failed for those that need another attempt.
func (p *Publisher) PublishAll(volumes []*catalog.Volume, failed func(*catalog.Volume)) {
	var group errgroup.Group
	group.SetLimit(bulkConcurrency)
	for _, v := range volumes {
		group.Go(func() error {
			if p.publish(context.Background(), v, bulkFenceTimeout) != nil {
				failed(v)
			}
			return nil
		})
	}
	_ = group.Wait()
}

func (p *Publisher) publish(ctx context.Context, v *catalog.Volume, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := p.Apply(v)(ctx); err != nil {
		return api.Errorf(api.CodeUnavailable, "%s: the change is recorded, but the gateways have not confirmed it "+
			"yet: %v; repeat the call to wait again", v.Subject().Title, err)
	}
	return nil
}

// Apply makes new requests follow a volume's current state, and returns a fence with which to wait for the requests
// that are already in flight. It never blocks.
func (p *Publisher) Apply(v *catalog.Volume) access.Fence {
	state := p.lock(v)
	defer p.unlock(v, state)
	return p.applyLocked(v, state)
}

func (p *Publisher) applyLocked(v *catalog.Volume, state *publication) access.Fence {
	v, listed := v.Current()
	r := p.Enforced(v)
	if listed && !r.IsReplica() && (r.State == api.StateReady || r.State == api.StateRestoring) {
		return p.config.Access.Apply(p.export(v, &r, state))
	}
	return p.config.Access.Remove(v.ID)
}

func (p *Publisher) lock(v *catalog.Volume) *publication {
	p.mu.Lock()
	if p.volumes[v.ID] == nil {
		p.volumes[v.ID] = &publication{}
	}
	state := p.volumes[v.ID]
	state.users++
	p.mu.Unlock()
	state.mu.Lock()
	return state
}

func (p *Publisher) unlock(v *catalog.Volume, state *publication) {
	state.mu.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	state.users--
	if _, listed := v.Current(); state.users == 0 && !listed {
		delete(p.volumes, v.ID)
	}
}

// export returns what the gateways need to know of a volume. The caller has locked state.
func (p *Publisher) export(v *catalog.Volume, r *record.Volume, state *publication) access.Export {
	// A hung pool stays exported. The hang may be a failover, and clients would lose their locks if they were cut off.
	onDisk, offline := v.Pool.LastOpened()
	if b := state.backing; b == nil || !state.handingOver && (b.onDisk != onDisk || b.volume != v) {
		state.backing = &backing{catalog: p.config.Catalog, usage: p.config.Usage, volume: v, onDisk: onDisk}
	}
	export := access.Export{
		ID: v.ID, Name: r.Name, SizeBytes: r.SizeBytes, Grants: p.AccessGrants(r), Backing: state.backing,
	}
	export.Limits = throttle.Limits{IOPS: r.IOLimits.MaxIOPS, BytesPerSecond: r.IOLimits.MaxBandwidth}
	if len(r.HandleKey) > 0 {
		export.RootToken, export.Snapshots = access.RootToken(r.HandleKey), state.backing.servedSnapshots
	}
	for _, protocol := range r.Protocols {
		export.Protocols = append(export.Protocols, access.Protocol(protocol))
	}
	if chap := r.CHAP; chap != nil {
		export.CHAP = &access.CHAP{
			User: chap.User, Secret: chap.Secret, TargetUser: chap.TargetUser, TargetSecret: chap.TargetSecret,
		}
	}
	if r.Serves(api.ProtocolSMB) {
		export.Share = shareOf(r)
	}
	if onDisk != nil {
		export.Path, export.Capabilities = onDisk.Volumes.DataPath(r.Manifest), onDisk.Info().Capabilities
		export.Lease = onDisk.Lease()
		export.Capabilities.ProjectQuota = onDisk.Volumes.Method(r.Manifest) == pool.ByQuota
	}
	if offline != nil {
		export.Unavailable = offline.Error()
	} else if r.State == api.StateRestoring {
		export.Unavailable = "it is being restored"
	} else if state.suspended != "" {
		export.Unavailable = state.suspended
	} else {
		export.Unavailable = cmp.Or(v.Missing(), v.Withheld(), r.NeedsRoot())
	}
	return export
}

// Hold keeps clients away from a volume until release is called. It refuses a volume that has a client. The action
// argument names the change that needs this, as a past participle such as "deleted".
func (p *Publisher) Hold(ctx context.Context, v *catalog.Volume, action string) (release func(), err error) {
	r := v.Record()
	if node := r.Grants.DirectNode(); node != "" {
		return nil, api.Errorf(api.CodeInUse,
			"volume %q cannot be %s: %s mounts it directly; stop its pods, or deny it", r.Name, action, node)
	}
	published := p.config.Access.ByID(v.ID)
	if published == nil {
		return func() {}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, p.config.FenceTimeout)
	defer cancel()
	release, err = published.Hold(ctx, "it is being "+action)
	if _, connected := errors.AsType[*access.ConnectedError](err); connected {
		return nil, api.Errorf(api.CodeInUse, "volume %q cannot be %s: %v; unmount it or log out there, or cut the "+
			"client off with `stowage volume deny`", r.Name, action, err)
	} else if err != nil {
		return nil, api.Errorf(api.CodeUnavailable, "volume %q cannot be %s yet: %v; try again later", r.Name, action,
			err)
	}
	return release, nil
}

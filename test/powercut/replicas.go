package powercut

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/require"
	"stowage.dev/stowage/test/rig"
)

const (
	poolName = "cut"
	peerName = "other"
	// writePause keeps the writers during a planned promotion from taking a whole core.
	writePause = 5 * time.Millisecond
)

// pair is two appliances that replicate a disk and a file volume. Each promotion swaps their roles.
type pair struct {
	source, replica *host
	tenants         []*tenant
	synced          map[*tenant]content // The data of the last sync that was acknowledged.
}

// RunReplicas is [Run] for syncs, planned promotions and forced promotions between two appliances.
func RunReplicas(t *testing.T, cuts int, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 0))
	p := &pair{
		source:  startHostWithPool(t, rig.MountXFS(t, filesystemBytes)),
		replica: startHostWithPool(t, rig.MountExt4(t, filesystemBytes)), synced: map[*tenant]content{},
	}
	p.source.addPeer(p.replica)
	p.replica.addPeer(p.source)
	p.tenants = p.source.newDiskAndFiles(random)
	for _, tenant := range p.tenants {
		require.NoError(t, errorOf(tenant.api.CreateReplication(t.Context(), api.CreateReplication{
			Volumes: []string{tenant.volume.ID}, Peer: peerName, Every: "31d", Keep: api.Retention{Last: 2},
		})))
	}
	require.NoError(t, p.catchUp())
	cutOperations(t, random, cuts, seed, operation{"sync", p.cutSync},
		operation{"planned promotion", p.cutPlannedPromotion}, operation{"forced promotion", p.cutForcedPromotion})
}

// startHostWithPool starts a host with one pool. The data directory has a filesystem of its own, so that the
// inventory's syncs do not hide one that the pool lacks.
func startHostWithPool(t *testing.T, pool *rig.LoopFS, others ...*rig.LoopFS) *host {
	h := startHost(t, append([]*rig.LoopFS{rig.MountExt4(t, filesystemBytes), pool}, others...)...)
	h.addPool(poolName, pool)
	return h
}

// newDiskAndFiles returns two connected tenants.
func (h *host) newDiskAndFiles(random *rand.Rand) []*tenant {
	tenants := []*tenant{
		h.newTenant(random, api.ProtocolISCSI, api.CacheWritethrough, poolName),
		h.newTenant(random, api.ProtocolNFS3, "", poolName),
	}
	require.NoError(h.t, inParallel(tenants, (*tenant).reattach))
	return tenants
}

func (h *host) addPeer(other *host) {
	ctx, to := h.t.Context(), other.appliance
	token, err := to.Client.CreateToken(ctx, api.CreateToken{Name: peerName, Role: api.RoleReplica})
	require.NoError(h.t, err)
	require.NoError(h.t, errorOf(h.appliance.Client.SetPeer(ctx, peerName, api.SetPeer{
		URL: to.Server, Token: token.Secret, CA: to.CA, Pool: poolName,
	})))
}

func (t *tenant) sync() error { return t.await(t.api.SyncReplication(t.ctx, t.volume.ID)) }

// catchUp syncs before the tenants write again, so that no transfer that the appliance starts by itself holds data
// that the model does not expect.
func (p *pair) catchUp() error {
	for _, t := range p.tenants {
		p.synced[t] = t.state.data.pointInTime()
	}
	return inParallel(p.tenants, func(t *tenant) error { return retryUntilTimeout(t.sync) })
}

func (p *pair) cutSync(c *cutter) error {
	if err := inParallel(p.tenants, (*tenant).changeData); err != nil {
		return err
	}
	acknowledged, err := c.cut(p.tenants, (*tenant).sync, p.source, p.replica)
	if err != nil {
		return err
	}
	p.replica.powerOn() // The source stays down, so that it cannot send again what the replica has lost.
	if err := inParallel(p.tenants, func(t *tenant) error {
		possible := []content{t.state.data.pointInTime()}
		if !acknowledged[t] {
			possible = append(possible, p.synced[t])
		}
		return retryUntilTimeout(func() error { return p.checkReplica(t, possible) })
	}); err != nil {
		return err
	}
	p.source.powerOn()
	if err := inParallel(p.tenants, func(t *tenant) error {
		if err := retryUntilTimeout(func() error { return p.source.checkServes(t) }); err != nil {
			return err
		}
		return t.resume(p.source, t.possibleData())
	}); err != nil {
		return err
	}
	return p.catchUp()
}

// checkReplica requires the replica's newest snapshot and its working copy each to hold one of the contents. They may
// differ, because a cut can come between storing a snapshot and recording its arrival. Both are read from the pool,
// because a replica is not served.
func (p *pair) checkReplica(t *tenant, possible []content) error {
	listed, err := list(t.ctx, p.replica.appliance.Client)
	received := slices.DeleteFunc(listed.snapshots, func(s api.Snapshot) bool {
		return s.VolumeID != t.volume.ID || s.State != api.StateReady || !strings.HasPrefix(s.Name, "replica-")
	})
	if err != nil || len(received) == 0 {
		return cmp.Or(err, errors.New("the replica has no snapshot"))
	}
	newest := slices.MaxFunc(received, func(a, b api.Snapshot) int { return a.CreatedAt.Compare(b.CreatedAt) })
	pool := p.replica.pools[poolName]
	data, err := readDirectory(filepath.Join(pool, "snapshots", newest.ID, "data"), t.volume.Type)
	if err != nil {
		return err
	}
	if _, err := matchOne(possible, data); err != nil {
		return fmt.Errorf("the replica's snapshot %s: %w", newest.Name, err)
	}
	if data, err = readWorkingCopy(filepath.Join(pool, "volumes", t.volume.ID, "data"), t.volume.Type); err != nil {
		return err
	}
	if _, err := matchOne(possible, data); err != nil {
		return fmt.Errorf("the replica's working copy: %w", err)
	}
	return nil
}

func readWorkingCopy(dir string, kind api.VolumeType) (found, error) {
	if kind == api.TypeFile {
		return readDirectory(dir, kind)
	}
	data, err := os.ReadFile(filepath.Join(dir, "disk.img"))
	return found{rootPath: {writeIDs: writeIDsIn(data)}}, err
}

func (h *host) checkServes(t *tenant) error {
	v, err := h.appliance.Client.Volume(t.ctx, t.volume.ID)
	if err == nil && v.State != api.StateReady {
		err = fmt.Errorf("the volume is %s: %s", v.State, v.Problem)
	}
	return err
}

func (h *host) promote(t *tenant, force bool) error {
	c := h.appliance.Client
	promotion, err := c.Promote(t.ctx, t.volume.ID, api.Promote{Force: force})
	if err != nil {
		return err
	}
	return errorOf(c.WaitForJob(t.ctx, promotion.Job, nil))
}

// restartPromoted starts the promoted side alone. It must remember each promotion that it has acknowledged.
func (p *pair) restartPromoted(acknowledged map[*tenant]bool) error {
	p.replica.powerOn()
	return inParallel(p.tenants, func(t *tenant) error {
		end, err := p.replica.appliance.Client.Replication(t.ctx, t.volume.ID)
		if err == nil && acknowledged[t] && end.Role != api.ReplicationSource {
			err = fmt.Errorf("the promoted volume is a %s again", end.Role)
		}
		return err
	})
}

// withOneServing runs work, and fails if both sides serve a volume meanwhile. The promoted side is asked first: a
// volume only goes from the old source to it, so a handover between the two questions is not mistaken for both.
func (p *pair) withOneServing(work func() error) error {
	ended := make(chan error, 1)
	promoted, old := p.replica, p.source
	ids := make([]*tenant, len(p.tenants))
	for i, t := range p.tenants {
		ids[i] = &tenant{ctx: t.ctx, volume: t.volume} // Work changes the tenants themselves.
	}
	go func() { ended <- work() }()
	for ; ; time.Sleep(20 * time.Millisecond) {
		isLast := len(ended) > 0
		for _, t := range ids {
			if promoted.checkServes(t) == nil && old.checkServes(t) == nil {
				return errors.Join(fmt.Errorf("both appliances serve %s", t.volume.Name), <-ended)
			}
		}
		if isLast {
			return <-ended
		}
	}
}

// takeOver repeats a promotion until it succeeds, as an administrator would, and moves the tenant to the promoted side.
func (p *pair) takeOver(t *tenant, force bool, possible []content) error {
	if err := retryUntilTimeout(func() error {
		return cmp.Or(p.replica.promote(t, force), p.replica.checkServes(t))
	}); err != nil {
		return err
	}
	if t.volume.Type == api.TypeBlock { // A forced promotion faults every initiator, and so does the failback after it.
		if _, err := p.replica.appliance.Client.ClearFault(t.ctx, t.volume.ID); err != nil {
			return err
		}
	}
	return t.resume(p.replica, possible)
}

func (p *pair) cutPlannedPromotion(c *cutter) error {
	if err := inParallel(p.tenants, (*tenant).changeData); err != nil {
		return err
	}
	written := make(chan error, 1)
	go func() { // Each tenant writes until the fence or the cut stops it.
		written <- inParallel(p.tenants, func(t *tenant) error {
			for t.connection.change(t) == nil {
				time.Sleep(writePause)
			}
			return nil
		})
	}()
	acknowledged, err := c.cut(p.tenants, func(t *tenant) error { return p.replica.promote(t, false) },
		p.source, p.replica)
	if err := cmp.Or(err, <-written, p.restartPromoted(acknowledged)); err != nil {
		return err
	}
	p.source.powerOn()
	if err := p.withOneServing(func() error {
		return inParallel(p.tenants, func(t *tenant) error {
			possible := t.possibleData()
			for i := range possible {
				if possible[i] = possible[i].withoutHandles(); acknowledged[t] { // Even unstable writes were sent.
					possible[i] = possible[i].withAcknowledgedStable()
				}
			}
			return p.takeOver(t, false, possible)
		})
	}); err != nil {
		return err
	}
	p.source, p.replica = p.replica, p.source
	return p.catchUp()
}

// cutForcedPromotion loses the source with writes that it has not sent, and then cuts the replica's promotion.
func (p *pair) cutForcedPromotion(c *cutter) error {
	if err := inParallel(p.tenants, (*tenant).changeData); err != nil {
		return err
	}
	cutPower(p.source)
	acknowledged, err := c.cut(p.tenants, func(t *tenant) error { return p.replica.promote(t, true) }, p.replica)
	if err := cmp.Or(err, p.restartPromoted(acknowledged)); err != nil {
		return err
	}
	if err := inParallel(p.tenants, func(t *tenant) error {
		if err := p.takeOver(t, true, []content{p.synced[t]}); err != nil {
			return err
		}
		return t.changeData()
	}); err != nil {
		return err
	}
	p.source.powerOn()
	err = p.withOneServing(p.catchUp)
	p.source, p.replica = p.replica, p.source
	return err
}

package volumes

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/store/pool"
)

const (
	// When a whole pool comes or goes, nobody waits for a fence, so a volume's stuck requests get little time.
	republishWait    = 2 * time.Second
	republishAtATime = 16
)

// publish tells the gateways how a volume now stands, and waits until the requests that this no longer
// admits have ended. The change holds even if the wait fails.
func (m *Manager) publish(ctx context.Context, v *volume, wait time.Duration) error {
	v.publishing.Lock()
	defer v.publishing.Unlock()
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	var err error
	if export, served := m.export(v); served {
		err = m.config.Access.Publish(ctx, export)
	} else {
		err = m.config.Access.Withdraw(ctx, v.id)
	}
	if err != nil {
		return api.Errorf(api.CodeUnavailable, "%s: the change is recorded, but not yet confirmed by the gateways: %v; repeat the call to wait again",
			v.subject().title, err)
	}
	return nil
}

// republish publishes all volumes of a pool that has come or gone.
func (m *Manager) republish(s *site) { m.publishAll(members(m, s.volumes)) }

// publishAll leaves what fails to the pools' tenders.
func (m *Manager) publishAll(volumes []*volume) {
	var group errgroup.Group
	group.SetLimit(republishAtATime)
	for _, v := range volumes {
		group.Go(func() error {
			if m.publish(context.Background(), v, republishWait) != nil {
				m.setUnsettled(v, true)
			}
			return nil
		})
	}
	_ = group.Wait()
}

// export returns what the gateways should know of a volume, if anything. The caller holds publishing.
func (m *Manager) export(v *volume) (access.Export, bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	r, p := v.record.Load(), v.site.pool
	if !v.listed || r.state != api.StateReady && r.state != api.StateRestoring {
		return access.Export{}, false
	}
	if v.backing == nil || v.backing.pool != p {
		v.backing = &backing{manager: m, volume: v, pool: p}
	}
	export := access.Export{ID: v.id, Name: r.Name, SizeBytes: r.SizeBytes, Grants: m.accessGrantsLocked(r), Backing: v.backing}
	for _, protocol := range r.Protocols {
		export.Protocols = append(export.Protocols, access.Protocol(protocol))
	}
	if r.CHAP != nil {
		export.CHAP = &access.CHAP{User: r.CHAP.User, Secret: r.CHAP.Secret, TargetUser: r.CHAP.TargetUser, TargetSecret: r.CHAP.TargetSecret}
	}
	if r.serves(api.ProtocolSMB) {
		export.Share = &access.Share{User: r.smbUser(), Password: r.SMBPassword, Encrypt: r.SMBEncrypt}
	}
	if p != nil {
		export.Path, export.Abilities = p.DataPath(r.Manifest), p.Info().Abilities
		export.Lease = p.Lease()
		export.Abilities.ProjectQuota = p.Method(r.Manifest) == pool.ByQuota
	}
	// A hang alone cuts nobody off: it may be a failover, and clients would lose their locks over it.
	if problem := v.site.outageLocked(); problem != "" {
		export.Unavailable = v.site.offlineError(problem).Error()
	} else if r.state == api.StateRestoring {
		export.Unavailable = "it is being restored"
	}
	return export, true
}

func (m *Manager) accessGrantsLocked(r *record) []access.Grant {
	var grants []access.Grant
	for _, grant := range r.Grants {
		rights := access.Rights{ReadOnly: grant.ReadOnly, RootSquash: grant.RootSquash, AnyPort: grant.AnyPort}
		name, isNode := strings.CutPrefix(grant.Who, api.NodePrefix)
		if !isNode {
			// A Who that makes no sense gives a grant that matches nobody.
			client, _ := parseWho("", grant.Who)
			grants = append(grants, access.Grant{Network: client.network, IQN: client.iqn, Rights: rights})
			continue
		}
		node, iqn := m.nodes[name], ""
		if r.Type == pool.Block {
			iqn = node.IQN
		}
		if grant.Direct || r.Type == pool.Block && iqn == "" {
			continue
		}
		for _, address := range node.Addresses {
			grants = append(grants, access.Grant{Network: netip.PrefixFrom(address, address.BitLen()), IQN: iqn, Rights: rights})
		}
	}
	return grants
}

// hold keeps clients away from a volume that has none, until release is called. Doing names the change,
// as in "deleted".
func (m *Manager) hold(ctx context.Context, v *volume, doing string) (release func(), err error) {
	r := v.current()
	if node := r.directNode(); node != "" {
		return nil, api.Errorf(api.CodeInUse, "volume %q cannot be %s: %s mounts it directly; stop its pods, or deny it", r.Name, doing, node)
	}
	published := m.config.Access.ByID(v.id)
	if published == nil {
		return func() {}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, m.config.timing.fence)
	defer cancel()
	release, err = published.Hold(ctx, "it is being "+doing)
	if _, connected := errors.AsType[*access.ConnectedError](err); connected {
		return nil, api.Errorf(api.CodeInUse, "volume %q cannot be %s: %v; unmount it or log out there, or cut the client off with `stowage volume deny`",
			r.Name, doing, err)
	} else if err != nil {
		return nil, api.Errorf(api.CodeUnavailable, "volume %q cannot be %s yet: %v; repeat this later", r.Name, doing, err)
	}
	return release, nil
}

// backing opens a volume for the gateways. A pool that has been opened anew gives it a new one, which
// ends the attachments to the old.
type backing struct {
	manager *Manager
	volume  *volume
	pool    *pool.Pool
	opened  atomic.Pointer[pool.Opened] // The same for all who hold it at one time.
}

func (b *backing) Acquire() (access.Data, error) {
	m, v := b.manager, b.volume
	if err := b.enter(); err != nil {
		return access.Data{}, err
	}
	opened, err := b.pool.Acquire(v.current().Manifest)
	if err != nil {
		b.leave()
		if b.pool.Err() == nil {
			m.setFault(v, err)
		}
		return access.Data{}, err
	}
	b.opened.Store(opened)
	if opened.Disk != nil {
		return access.Data{Disk: opened.Disk, Reservations: opened.Reservations}, nil
	}
	return access.Data{Tree: opened.Tree}, nil
}

func (b *backing) Release() {
	b.opened.Load().Release()
	b.leave()
}

// enter refuses at once where opening would block, so that a hung pool takes no more of a gateway's workers.
func (b *backing) enter() error {
	m, v := b.manager, b.volume
	m.mu.Lock()
	defer m.mu.Unlock()
	if problem := v.site.problemLocked(); problem != "" {
		return v.site.offlineError(problem)
	}
	if b.pool != v.site.pool || !v.listed || v.record.Load().state != api.StateReady {
		return errors.New("it has just changed")
	}
	v.opens++
	v.site.work.Add(1)
	v.touchLocked()
	return nil
}

func (b *backing) leave() {
	b.manager.mu.Lock()
	defer b.manager.mu.Unlock()
	b.volume.opens--
	b.volume.site.work.Done()
}

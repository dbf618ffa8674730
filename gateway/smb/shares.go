package smb

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/tree"
)

// aliases holds the addresses that stand for clients. They are given out in turn, so that the processes of
// a client that has left are long gone before its alias comes round again.
var aliases = netip.MustParsePrefix("127.64.0.0/10")

// client is an address that has connections.
type client struct {
	access.Client
	alias       netip.Addr
	connections int
	offers      map[store.ID]offer
}

// share is what the gateway keeps about a volume.
type share struct {
	volume  *access.Volume
	backing access.Backing // Changes when the pool is opened again.
	path    string
	account access.Share
	uid     uint32

	usage  tree.Usage // As last measured.
	inodes int64      // The limit on them, or 0.
	gauge  *gauge     // Set while it is being measured.
}

func (s *share) over(export *access.Export) bool {
	return s.usage.Bytes > export.SizeBytes || s.inodes > 0 && s.usage.Inodes > s.inodes
}

// terms is all that a tree connect depends on. If any of it changes, the client must connect again.
type terms struct {
	name, user, path                   string
	readOnly, squash, encrypt, withNFS bool
	abilities                          store.Abilities
}

// offer is one share as one client may use it.
type offer struct {
	terms
	token string // Tells these terms from all others, earlier or later.
}

// shared reports whether anybody may use the volume over SMB now.
func shared(export *access.Export) bool {
	return export.Serves(access.SMB) && export.Share != nil && export.Unavailable == "" && !export.Withdrawn
}

func (g *Gateway) byAliasLocked(alias netip.Addr) *client {
	for _, c := range g.clients {
		if c.alias == alias {
			return c
		}
	}
	return nil
}

// offerLocked brings one volume up to date for all clients.
func (g *Gateway) offerLocked(volume *access.Volume) (changed bool, err error) {
	// Its user can log in even while no client is offered the volume, and would keep that session.
	if export := volume.Export(); g.shares[export.ID] != nil && export.Share != nil && checkNames(export) == nil {
		g.setAccountLocked(g.shares[export.ID], *export.Share)
	}
	var outdated []*client
	for _, c := range g.clients {
		differs, offerErr := g.decideLocked(c, volume)
		if err = errors.Join(err, offerErr); differs {
			outdated = append(outdated, c)
		}
	}
	if g.accounts {
		err = errors.Join(err, g.writeAccountsLocked())
	}
	for _, c := range outdated {
		err = errors.Join(err, g.writeOffersLocked(c))
	}
	return len(outdated) > 0, err
}

// offerAllLocked brings all volumes up to date for one client. A volume that can't be offered keeps it from
// no other.
func (g *Gateway) offerAllLocked(c *client) error {
	for _, volume := range g.Table.Granted(c.Client) {
		if _, err := g.decideLocked(c, volume); err != nil {
			g.Log.Error("cannot share a volume over SMB", "cause", err)
		}
	}
	if g.accounts {
		if err := g.writeAccountsLocked(); err != nil {
			return err
		}
	}
	return g.writeOffersLocked(c)
}

// decideLocked sets what a client is offered of a volume, and reports whether that has changed.
func (g *Gateway) decideLocked(c *client, volume *access.Volume) (changed bool, err error) {
	export := volume.Export()
	old, had := c.offers[export.ID]
	delete(c.offers, export.ID)
	rights, refusal := export.Admit(c.Client)
	if refusal != nil || !shared(export) || g.inGrace(export) {
		return had, nil
	}
	s, err := g.shareLocked(volume, export)
	if err != nil {
		return had, fmt.Errorf("volume %q: %w", export.Name, err)
	}
	next := offer{token: old.token, terms: terms{
		name: export.Name, user: s.account.User, path: s.path, abilities: export.Abilities,
		readOnly: rights.ReadOnly || s.over(export), squash: rights.RootSquash, encrypt: s.account.Encrypt,
		withNFS: export.Serves(access.NFS4) || export.Serves(access.NFS3),
	}}
	if next.terms != old.terms {
		next.token = rand.Text()
	}
	c.offers[export.ID] = next
	return next != old, nil
}

func (g *Gateway) shareLocked(volume *access.Volume, export *access.Export) (*share, error) {
	if err := checkNames(export); err != nil {
		return nil, err
	}
	s := g.shares[export.ID]
	if s == nil {
		g.lastUID++
		s = &share{uid: g.lastUID}
		g.shares[export.ID] = s
	}
	s.volume = volume
	g.setAccountLocked(s, *export.Share)
	g.leases.set(export.ID, export.Lease)
	if s.backing != export.Backing || s.path != export.Path {
		if err := g.smbd.refreshMounts(export.Path); err != nil {
			return nil, err
		}
		s.backing = export.Backing
	}
	if s.path != export.Path {
		if err := g.dir.link(export.ID, export.Path); err != nil {
			return nil, err
		}
		if err := g.dir.writeSpace(export.ID, export.SizeBytes, export.SizeBytes); err != nil {
			return nil, err
		}
		s.path = export.Path
	}
	return s, nil
}

// writeOffersLocked removes the client's file if it can't be replaced, so that no old offer stands.
func (g *Gateway) writeOffersLocked(c *client) error {
	var text strings.Builder
	for id, o := range c.offers {
		g.dir.writeSection(&text, id, o)
	}
	err := g.dir.write(g.dir.clientConf(c.alias.String()), text.String(), 0o600)
	if err != nil {
		_ = os.Remove(g.dir.clientConf(c.alias.String()))
	}
	return err
}

// retire lets go of a volume that is no longer shared, after its clients have been fenced.
func (g *Gateway) retire(ctx context.Context, volume *access.Volume) error {
	g.mu.Lock()
	export := volume.Export()
	s := g.shares[export.ID]
	if s == nil || shared(export) {
		g.mu.Unlock()
		return nil
	}
	running := s.gauge
	g.mu.Unlock()
	if running != nil {
		running.cancel()
		select {
		case <-running.done:
		case <-ctx.Done():
			return fmt.Errorf("volume %q is still being measured: %w", export.Name, ctx.Err())
		}
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	if export = volume.Export(); shared(export) || g.shares[export.ID] != s {
		return nil
	}
	g.leases.set(export.ID, nil)
	if !export.Withdrawn && export.Serves(access.SMB) {
		s.usage = tree.Usage{} // It may come back restored. It keeps its user, whose sessions carry on.
		return nil
	}
	delete(g.shares, export.ID)
	return errors.Join(g.dir.forget(export.ID), g.writeAccountsLocked())
}

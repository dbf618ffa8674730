package smb

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"sync"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/tree"
)

// aliases holds the loopback addresses that stand for clients. They are assigned round-robin, so that the processes of
// a departed client are long gone before its alias is reused.
var aliases = netip.MustParsePrefix("127.64.0.0/10")

// client is a client address that has at least one connection.
type client struct {
	access.Client
	alias       netip.Addr
	connections int
	sections    map[store.ID]section
}

// share is the gateway's state for one volume.
type share struct {
	volume  *access.Volume
	backing access.Backing // Changes when the pool is opened again.
	path    string
	account login
	uid     uint32

	snapshots snapshotMounts

	usage   tree.Usage // As last measured.
	inodes  int64      // The inode limit, or 0.
	monitor *monitor   // Set while the volume is being measured.
	full    fullState

	changingACL sync.Mutex // Held while the share ACL is changed. Take it before Gateway.mu.
}

func (s *share) over(export *access.Export) bool {
	return s.usage.Bytes > export.SizeBytes || s.inodes > 0 && s.usage.Inodes > s.inodes
}

// settings is everything that a tree connect depends on. If any of it changes, the client must reconnect.
type settings struct {
	name, path                 string
	forcedUser                 string // Empty if each user acts as itself.
	readOnly, encrypt, withNFS bool
	deleteOnly                 bool // The share ACL refuses writes.
	timeMachine, nativeNames   bool
	versions                   bool // Previous Versions are on.
	capabilities               store.Capabilities
}

// section is one share in the Samba configuration of one client.
type section struct {
	settings
	token string // Random, and replaced whenever the settings change or the share admits fewer users.
	// Users can be added with no new token, so that the others stay connected.
	validUsers      string
	admitted        *access.Share
	snapshotsInRoot bool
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

// updateVolumeLocked updates one volume in the configuration of every client.
func (g *Gateway) updateVolumeLocked(volume *access.Volume) (changed bool, err error) {
	// Update the password even if the volume admits no client now. Otherwise the old password could open a session,
	// which would get the share as soon as its address is granted.
	if export := volume.Export(); g.shares[export.ID] != nil && export.Share != nil && checkNames(export) == nil {
		g.setAccountLocked(g.shares[export.ID], export.Share)
	}
	var outdated []*client
	for _, c := range g.clients {
		differs, offerErr := g.updateSectionLocked(c, volume)
		if err = errors.Join(err, offerErr); differs {
			outdated = append(outdated, c)
		}
	}
	if g.accountsStale {
		err = errors.Join(err, g.writeAccountsLocked())
	}
	for _, c := range outdated {
		err = errors.Join(err, g.writeClientConfLocked(c))
	}
	if len(outdated) > 0 {
		err = errors.Join(err, g.writeListingLocked())
	}
	return len(outdated) > 0, err
}

// updateClientLocked updates every volume in the configuration of one client. A volume that can't be shared is logged
// and skipped.
func (g *Gateway) updateClientLocked(c *client) error {
	for _, volume := range g.Table.Granted(c.Client) {
		if _, err := g.updateSectionLocked(c, volume); err != nil {
			g.Log.Error("cannot share a volume over SMB", "cause", err)
		}
	}
	var err error
	if g.accountsStale {
		err = g.writeAccountsLocked()
	}
	return errors.Join(err, g.writeClientConfLocked(c), g.writeListingLocked())
}

// updateSectionLocked adds, changes or removes a volume's section for a client, and reports whether anything changed.
func (g *Gateway) updateSectionLocked(c *client, volume *access.Volume) (changed bool, err error) {
	export := volume.Export()
	old, had := c.sections[export.ID]
	delete(c.sections, export.ID)
	rights, refusal := export.Admit(c.Client)
	if refusal != nil || !shared(export) || g.inGrace(export) {
		return had, nil
	}
	s, err := g.shareLocked(volume, export)
	if err != nil {
		return had, fmt.Errorf("volume %q: %w", export.Name, err)
	}
	next := section{token: old.token, snapshotsInRoot: s.snapshots.inRoot, settings: settings{
		name: export.Name, path: s.path, capabilities: export.Capabilities, versions: g.smbd.ownMounts,
		forcedUser:  forcedUser(export.Share, rights),
		readOnly:    rights.ReadOnly || s.over(export) && !s.full.allowsDeletes(export),
		deleteOnly:  s.full.aclName != "",
		withNFS:     export.Serves(access.NFS4) || export.Serves(access.NFS3),
		encrypt:     export.Share.Encrypt,
		timeMachine: export.Share.TimeMachine,
		nativeNames: export.Share.NativeNames,
	}}
	next.validUsers, next.admitted = g.validUsersLocked(export.Share), export.Share
	if next.settings != old.settings || admitsFewer(old.admitted, next.admitted) {
		next.token = rand.Text()
		g.queueSnapshotsLocked(s)
	}
	c.sections[export.ID] = next
	old.admitted = next.admitted // It is not written, and each export has another pointer.
	return next != old, nil
}

func forcedUser(share *access.Share, rights access.Rights) string {
	switch {
	case share.Private():
		return ""
	case rights.RootSquash:
		return squashedUser
	}
	return ownerUser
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
	g.setAccountLocked(s, export.Share)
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

// writeClientConfLocked writes a client's configuration file. If that fails, it removes the file, so that no outdated
// rights stay in force.
func (g *Gateway) writeClientConfLocked(c *client) error {
	var text strings.Builder
	for id, o := range c.sections {
		g.dir.writeSection(&text, id, o)
	}
	err := g.dir.write(g.dir.clientConf(c.alias.String()), text.String(), 0o600)
	if err != nil {
		_ = os.Remove(g.dir.clientConf(c.alias.String()))
	}
	return err
}

// removeIfUnshared releases the state of a volume that is no longer shared. Its clients must have been fenced.
func (g *Gateway) removeIfUnshared(ctx context.Context, volume *access.Volume) error {
	g.mu.Lock()
	export := volume.Export()
	s := g.shares[export.ID]
	if s == nil || shared(export) {
		g.mu.Unlock()
		return nil
	}
	running := s.monitor
	g.queueSnapshotsLocked(s)
	g.mu.Unlock()
	if running != nil {
		running.cancel()
		select {
		case <-running.done:
		case <-ctx.Done():
			return fmt.Errorf("volume %q is still being measured: %w", export.Name, ctx.Err())
		}
	}

	if err := g.updateShareACL(ctx, volume); err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if export = volume.Export(); shared(export) || g.shares[export.ID] != s {
		return nil
	}
	g.leases.set(export.ID, nil)
	if !export.Withdrawn && export.Serves(access.SMB) {
		s.usage = tree.Usage{} // A restore may change it. The user stays, so that sessions continue.
		return nil
	}
	delete(g.shares, export.ID)
	return errors.Join(g.dir.removeVolume(export.ID), g.writeAccountsLocked())
}

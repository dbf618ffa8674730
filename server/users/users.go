// Package users owns the people who sign in over SMB: their names, IDs, groups and password hashes. They are stored in
// the inventory, and never in the host's accounts. No password is stored.
package users

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/server/paging"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/store/inventory"
)

const (
	// Max is the most users of an appliance. Samba reads all of them at each sign-in.
	Max = 5000
	// maxListedVolumes bounds [api.User.Volumes].
	maxListedVolumes = 100
)

// Store keeps users across a restart. [inventory.DB] implements it.
type Store interface {
	SaveUser(row inventory.User) error
	DeleteUser(name string) error
}

// Config is what a Registry works with.
type Config struct {
	Store  Store
	Report *report.Reporter
	// Volumes returns the names of the volumes that have each entry in their SMB users. It reads only memory.
	Volumes func() map[string][]string
}

// Registry holds the users. It is safe for concurrent use.
type Registry struct {
	config  Config
	current atomic.Pointer[index] // Readers take no lock, because NFS asks on every request.

	mu     sync.Mutex // Held from a change's checks until it has been stored. Guards follow.
	follow func(context.Context) error
}

// index is all the users at one time. It is replaced, and never modified.
type index struct {
	byName map[string]access.User
	byUID  map[uint32]access.User
}

// NewRegistry returns a registry without users.
func NewRegistry(config Config) *Registry {
	r := &Registry{config: config}
	r.publish(map[string]access.User{})
	return r
}

func (r *Registry) publish(byName map[string]access.User) {
	next := &index{byName: byName, byUID: make(map[uint32]access.User, len(byName))}
	for _, user := range byName {
		next.byUID[user.UID] = user
	}
	r.current.Store(next)
}

// Load fills the registry from the inventory's rows. It validates them as it would a request, because they may come
// from a backup. An error means that they are damaged.
func (r *Registry) Load(rows []inventory.User) error {
	byName := map[string]access.User{}
	for _, row := range rows {
		var user access.User
		err := json.Unmarshal([]byte(row.Record), &user)
		if err == nil {
			user, err = clean(user)
		}
		if err == nil && (user.Name != row.Name || user.UID != row.UID || len(user.NTHash) != len(access.NTHash(""))) {
			err = errors.New("its record is damaged")
		}
		if err != nil {
			return fmt.Errorf("user %.63q: %w", row.Name, err)
		}
		byName[user.Name] = user
	}
	r.publish(byName)
	return nil
}

// SetFollower names the function that applies [Registry.All] to the SMB gateway, and ends the sessions that a change
// has outdated. Each change waits for it.
func (r *Registry) SetFollower(follow func(context.Context) error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.follow = follow
}

// All returns every user, in no order.
func (r *Registry) All() []access.User { return slices.Collect(maps.Values(r.current.Load().byName)) }

// Lookup returns the user with a name, which is in lower case.
func (r *Registry) Lookup(name string) (access.User, bool) {
	user, known := r.current.Load().byName[name]
	return user, known
}

// ByUID returns the user with a UID.
func (r *Registry) ByUID(uid uint32) (access.User, bool) {
	user, known := r.current.Load().byUID[uid]
	return user, known
}

// Get returns a user.
func (r *Registry) Get(_ context.Context, name string) (api.User, error) {
	user, known := r.Lookup(api.Fold(name))
	if !known {
		return api.User{}, notFound(name)
	}
	return view(user, r.config.Volumes()), nil
}

// List returns a page of users, in order of name.
func (r *Registry) List(_ context.Context, page api.Paging) (api.Page[api.User], error) {
	volumes := r.config.Volumes()
	name := func(user access.User) string { return user.Name }
	return paging.Of(r.All(), page, name, func(user access.User) api.User { return view(user, volumes) })
}

func view(user access.User, volumesByEntry map[string][]string) api.User {
	volumes := append([]string{}, volumesByEntry[user.Name]...)
	for _, gid := range append([]uint32{user.GID}, user.Groups...) {
		volumes = append(volumes, volumesByEntry[fmt.Sprint(api.SMBGroupPrefix, gid)]...)
	}
	slices.Sort(volumes)
	volumes = slices.Compact(volumes)
	return api.User{
		Name: user.Name, UID: user.UID, GID: user.GID, Groups: append([]uint32{}, user.Groups...),
		Volumes: slices.Clone(volumes[:min(len(volumes), maxListedVolumes)]),
	}
}

func notFound(name string) error {
	return api.Errorf(api.CodeNotFound, "there is no user %.70q; `stowage user list` shows the users", name)
}

func subject(name string) report.Subject { return report.Subject{Title: fmt.Sprintf("user %q", name)} }

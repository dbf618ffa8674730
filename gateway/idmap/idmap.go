// Package idmap looks up users and groups for the NFS gateways: the groups that a call has no space for, and the IDs
// of names. It owns a cache of the answers, so that a slow directory service delays few calls.
package idmap

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"time"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/store/tree"
)

// Timeout is how long a call should wait for answers, before it tells its client to try again.
const Timeout = 2 * time.Second

// maxGroups leaves space below the kernel's NGROUPS_MAX for the groups that a call carries.
const maxGroups = 65536 - 16

// ErrUnknown says that there is no such user or group.
var ErrUnknown = errors.New("no such user or group")

// Directory is a source of users and groups. Its methods may block until ctx ends, are safe for concurrent use, and
// return [ErrUnknown] to pass a question on to the next directory. A name is a client's text, and may be anything.
type Directory interface {
	// Groups returns the IDs of all groups of a user, with its primary group.
	Groups(ctx context.Context, uid uint32) ([]uint32, error)
	UserID(ctx context.Context, name string) (uint32, error)
	GroupID(ctx context.Context, name string) (uint32, error)
}

// Users holds Stowage's own users. Its methods do not block.
type Users interface {
	ByUID(uid uint32) (access.User, bool)
	// Lookup takes a name in lower case.
	Lookup(name string) (access.User, bool)
}

// Config sets up a [Resolver].
type Config struct {
	// Users come before the directories, and are never cached. It may be nil.
	Users Users
	// Directories are asked in order, and the first that knows a user or a name decides.
	Directories []Directory
	// ManageGroups adds the groups that are known here to those of each call.
	ManageGroups bool
	Log          *slog.Logger
}

// Resolver answers from its directories, through a cache. It is safe for concurrent use. A nil Resolver knows nobody.
type Resolver struct {
	config Config
	cache  *cache
}

// NewResolver returns a Resolver, whose lookups end when ctx does.
func NewResolver(ctx context.Context, config Config) *Resolver {
	r := &Resolver{config: config}
	r.cache = newCache(ctx, r.ask, config.Log)
	return r
}

// CachedCaller is [Resolver.Caller] without the wait. It does not block.
func (r *Resolver) CachedCaller(claimed tree.Caller) (_ tree.Caller, ready bool) {
	if r == nil || !r.config.ManageGroups || claimed.UID == 0 {
		return claimed, true
	}
	if r.config.Users != nil {
		if user, known := r.config.Users.ByUID(claimed.UID); known {
			claimed.Groups = slices.Concat(claimed.Groups, user.Groups, []uint32{user.GID})
			return claimed, true
		}
	}
	found, pending := r.cache.get(question{kind: groupsOfUser, uid: claimed.UID})
	return withGroups(claimed, found.ids), pending == nil
}

// Caller returns the user that a call claims, with the groups that a directory adds. It is not ready if they could not
// be looked up within [Timeout]. Root gets no more groups. Apply a grant's root squash afterwards.
func (r *Resolver) Caller(claimed tree.Caller) (_ tree.Caller, ready bool) {
	if caller, ready := r.CachedCaller(claimed); ready {
		return caller, true
	}
	ctx, cancel := context.WithTimeout(context.Background(), Timeout)
	defer cancel()
	groups, err := r.cache.await(ctx, question{kind: groupsOfUser, uid: claimed.UID})
	return withGroups(claimed, groups), err == nil || errors.Is(err, ErrUnknown)
}

// withGroups adds sorted groups to a caller's. The client's own stay, since a pod's fsGroup is in no directory.
func withGroups(caller tree.Caller, known []uint32) tree.Caller {
	if len(known) == 0 {
		return caller
	}
	groups := slices.Clip(known) // The cache's slice is shared, so an append must copy it.
	for _, group := range caller.Groups {
		if _, found := slices.BinarySearch(known, group); !found {
			groups = append(groups, group)
		}
	}
	caller.Groups = groups
	return caller
}

// UserID returns the ID of a user. It fails with [ErrUnknown], or with the error of ctx.
func (r *Resolver) UserID(ctx context.Context, name string) (uint32, error) {
	if r != nil && r.config.Users != nil {
		if user, known := r.config.Users.Lookup(strings.ToLower(name)); known {
			return user.UID, nil
		}
	}
	return r.id(ctx, question{kind: userByName, name: name})
}

// GroupID is [Resolver.UserID] for a group.
func (r *Resolver) GroupID(ctx context.Context, name string) (uint32, error) {
	return r.id(ctx, question{kind: groupByName, name: name})
}

func (r *Resolver) id(ctx context.Context, q question) (uint32, error) {
	if r == nil {
		return 0, ErrUnknown
	}
	ids, err := r.cache.await(ctx, q)
	if err != nil {
		return 0, err
	}
	return ids[0], nil
}

// ask puts a question to each directory, until one knows the answer or fails.
func (r *Resolver) ask(ctx context.Context, q question) (ids []uint32, err error) {
	for _, directory := range r.config.Directories {
		ids = make([]uint32, 1)
		switch q.kind {
		case groupsOfUser:
			ids, err = directory.Groups(ctx, q.uid)
		case userByName:
			ids[0], err = directory.UserID(ctx, q.name)
		case groupByName:
			ids[0], err = directory.GroupID(ctx, q.name)
		}
		if !errors.Is(err, ErrUnknown) {
			ids = slices.Compact(slices.Sorted(slices.Values(ids)))
			return ids[:min(len(ids), maxGroups)], err
		}
	}
	return nil, ErrUnknown
}

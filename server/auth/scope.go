package auth

import (
	"context"
	"slices"
	"strings"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/events"
	"stowage.dev/stowage/server/scope"
)

const maxLifetime = 100 * 365 * day

// scopedActions are the actions that a scoped token may perform, if its role allows them. Every other action affects
// the whole appliance.
var scopedActions = []Action{
	ReadInfo, ReadMetrics, Read, ReadSecrets,
	CreateVolume, UpdateVolume, RotatePassword, ClearFault, ChangeGrants, DeleteVolume, UndeleteVolume, PurgeVolume,
	ExportVolume, CreateSnapshot, RestoreSnapshot, DeleteSnapshot, CancelJob,
	CreateBackup, UseBackups,
	ActAsNode, RemoveNode,
}

// Admit decides whether the caller may use a route or a page. appliesScope is the route's declaration that all that it
// reads and changes is confined to the scope in its context. Without that, a scoped token is refused.
func (c Caller) Admit(action Action, appliesScope bool) error {
	if err := c.Check(action); err != nil || appliesScope || !c.Scope.IsSet() {
		return err
	}
	return c.outOfScope()
}

func (c Caller) outOfScope() error {
	return api.Errorf(api.CodeForbidden,
		"token %q is scoped to %s, and this needs a token without a scope; ask an administrator", c.Name, c.Scope)
}

// Context returns the context of the caller's calls. It confines them to its scope, and their events name its token.
func (c Caller) Context(ctx context.Context) context.Context {
	return scope.With(events.WithToken(ctx, c.Name), c.Scope)
}

// cleanLimits validates the scope, the quota and the lifetime of a new token, and puts them into it.
func (t *Tokens) cleanLimits(request api.CreateToken, token *api.Token) error {
	if request.Scope != "" && token.Role == api.RoleReplica {
		return api.Errorf(api.CodeInvalid,
			"a replica's token reaches only the volumes that it has sent, so it takes no scope").At("scope")
	}
	if request.Scope != "" {
		key, value, err := api.ParseScope(request.Scope)
		if err != nil {
			return err
		}
		token.Scope = key + "=" + value
		for _, other := range t.All() {
			if other.Scope != token.Scope && strings.EqualFold(other.Scope, token.Scope) {
				return api.Errorf(api.CodeInvalid, "token %q is scoped to %s, which differs from %s only in letter "+
					"case; use that spelling, or another label", other.Name, other.Scope, token.Scope).At("scope")
			}
		}
	}
	switch token.QuotaBytes = request.QuotaBytes; {
	case token.QuotaBytes < 0:
		return api.Errorf(api.CodeInvalid, "a quota cannot be negative; leave it out for none").At("quota_bytes")
	case token.QuotaBytes > 0 && token.Scope == "":
		return api.Errorf(api.CodeInvalid,
			"a quota limits the volumes of a scope; give a scope too, such as team=payments").At("quota_bytes")
	case request.ExpiresIn == "":
		return nil
	}
	lifetime, err := api.ParseDuration(request.ExpiresIn)
	if err != nil || lifetime < time.Second || lifetime > maxLifetime {
		return api.Errorf(api.CodeInvalid, "%.40q is not a token's lifetime; write it like 12h or 90d, from 1s to %s",
			request.ExpiresIn, api.FormatDuration(maxLifetime)).At("expires_in")
	}
	token.ExpiresAt = new(t.now().UTC().Add(lifetime).Truncate(time.Second))
	return nil
}

// scopeOf returns a token's scope. A stored scope that is damaged still confines its token.
func (t *Tokens) scopeOf(token api.Token) scope.Scope {
	if token.Scope == "" {
		return scope.Scope{}
	}
	key, value, err := api.ParseScope(token.Scope)
	if err != nil {
		key, value = "?", "?" // No label has this key.
	}
	return scope.Scope{Key: key, Value: value, QuotaBytes: token.QuotaBytes, IsScopeKey: t.isScopeKey}
}

func (t *Tokens) isScopeKey(key string) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, entry := range t.byName {
		if entry.scope.Key == key {
			return true
		}
	}
	return false
}

// All returns the tokens in order of name, without their secrets.
func (t *Tokens) All() (all []api.Token) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, entry := range t.byName {
		all = append(all, entry.Token)
	}
	slices.SortFunc(all, func(a, b api.Token) int { return strings.Compare(a.Name, b.Name) })
	return all
}

// Package scope holds the rules that confine a token to the volumes with one label. It has no state.
//
// The REST API and the web UI put the caller's Scope into the context of each call. The catalog applies it to every
// look-up and commit that is made through catalog.Catalog.For, and each list applies it before it is paged.
package scope

import (
	"context"
	"maps"
	"slices"

	"stowage.dev/stowage/api"
)

// Scope is what one caller is confined to. The zero Scope confines nothing.
type Scope struct {
	Key, Value string
	QuotaBytes int64 // Zero means no quota.
	// IsScopeKey reports whether any token is scoped to a label with this key. It must not block, and may be nil.
	IsScopeKey func(key string) bool
}

type contextKey struct{}

// With returns a context whose calls are confined to s.
func With(ctx context.Context, s Scope) context.Context {
	return context.WithValue(ctx, contextKey{}, s)
}

// Of returns the scope of a call. The appliance's own work has none.
func Of(ctx context.Context) Scope {
	s, _ := ctx.Value(contextKey{}).(Scope)
	return s
}

// IsSet reports whether s confines its caller.
func (s Scope) IsSet() bool { return s.Key != "" }

// String returns KEY=VALUE, or "" for the zero Scope.
func (s Scope) String() string {
	if !s.IsSet() {
		return ""
	}
	return s.Key + "=" + s.Value
}

// Covers reports whether the caller may see a volume with these labels.
func (s Scope) Covers(labels map[string]string) bool { return !s.IsSet() || labels[s.Key] == s.Value }

// Label returns the labels of a new volume, with the scope's label added unless they have its key.
func (s Scope) Label(labels map[string]string) map[string]string {
	if !s.IsSet() {
		return labels
	}
	labelled := map[string]string{s.Key: s.Value}
	maps.Copy(labelled, labels)
	return labelled
}

// CheckLabels refuses a change of labels that takes a volume out of the scope, or into or out of another. A new volume
// has no old labels.
func (s Scope) CheckLabels(old, next map[string]string) error {
	if !s.Covers(next) {
		return api.Errorf(api.CodeForbidden,
			"this token is scoped to %s, so its volumes must keep that label", s).At("labels")
	}
	if !s.IsSet() || s.IsScopeKey == nil {
		return nil
	}
	for _, key := range slices.Concat(slices.Sorted(maps.Keys(next)), slices.Sorted(maps.Keys(old))) {
		if key != s.Key && old[key] != next[key] && s.IsScopeKey(key) {
			return api.Errorf(api.CodeForbidden, "tokens are scoped by the label %q, so only a token without a "+
				"scope may set or remove it", key).At("labels")
		}
	}
	return nil
}

// CheckQuota refuses to add to what the scope has provisioned if the sum would exceed the quota.
func (s Scope) CheckQuota(volume string, provisionedBytes, addedBytes int64) error {
	if s.QuotaBytes == 0 || addedBytes <= s.QuotaBytes-provisionedBytes {
		return nil
	}
	return api.Errorf(api.CodeNoSpace, "volume %q needs %s more, and the volumes of %s already have %s of this "+
		"token's quota of %s; delete one, or ask for a larger quota", volume, api.FormatSize(addedBytes), s,
		api.FormatSize(provisionedBytes), api.FormatSize(s.QuotaBytes)).At("size_bytes")
}

// Candidates returns those of a volume's labels that could be a scope. A snapshot or a backup stores them, so that it
// still has an owner after its volume has been purged.
func Candidates(labels map[string]string) map[string]string {
	candidates := maps.Clone(labels)
	maps.DeleteFunc(candidates, func(key, value string) bool {
		_, _, err := api.ParseScope(key + "=" + value)
		return err != nil
	})
	if len(candidates) == 0 {
		return nil
	}
	return candidates
}

// Package scope holds the rules that confine a token to the volumes with one label. It has no state.
//
// The REST API and the web UI put the caller's Scope into the context of each call. The catalog applies it to every
// look-up and commit that is made through catalog.Catalog.For, and each list applies it before it is paged.
package scope

import (
	"context"
	"fmt"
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

// Relabel returns the labels of a new volume that takes them from an older one, such as that of a backup. That one may
// have been in other scopes, which the new one does not enter.
func (s Scope) Relabel(old map[string]string) map[string]string {
	labels := maps.Clone(old)
	maps.DeleteFunc(labels, func(key, _ string) bool { return key == s.Key || s.isOtherScopeKey(key) })
	return s.Label(labels)
}

func (s Scope) isOtherScopeKey(key string) bool {
	return s.IsSet() && key != s.Key && s.IsScopeKey != nil && s.IsScopeKey(key)
}

// CheckLabels refuses a change of labels that takes a volume out of the scope, or into or out of another. A new volume
// has no old labels.
func (s Scope) CheckLabels(old, next map[string]string) error {
	if !s.Covers(next) {
		return api.Errorf(api.CodeForbidden,
			"this token is scoped to %s, so its volumes must keep that label", s).At("labels")
	}
	for _, key := range slices.Concat(slices.Sorted(maps.Keys(next)), slices.Sorted(maps.Keys(old))) {
		if old[key] != next[key] && s.isOtherScopeKey(key) {
			return api.Errorf(api.CodeForbidden, "tokens are scoped by the label %q, so only a token without a "+
				"scope may set or remove it", key).At("labels")
		}
	}
	return nil
}

// CheckIOLimits refuses to raise or remove a volume's I/O limit, which protects the volumes of others.
func (s Scope) CheckIOLimits(volume string, old, next api.IOLimits) error {
	lifts := func(old, next int64) bool { return old != 0 && (next == 0 || next > old) }
	field := "max_iops"
	if !s.IsSet() {
		return nil
	} else if lifts(old.MaxBandwidth, next.MaxBandwidth) {
		field = "max_bandwidth"
	} else if !lifts(old.MaxIOPS, next.MaxIOPS) {
		return nil
	}
	return api.Errorf(api.CodeForbidden, "volume %q is limited to %s, and a scoped token may only lower that; ask an "+
		"administrator", volume, old.DescribeLimits()).At(field)
}

// CheckQuota refuses to provision more if that would exceed the quota.
func (s Scope) CheckQuota(volume string, quota api.Quota, addedBytes int64) error {
	if addedBytes <= quota.AvailableBytes() {
		return nil
	}
	return api.Errorf(api.CodeNoSpace, "volume %q needs %s more, and %s", volume, api.FormatSize(addedBytes),
		s.explainQuota(quota)).At("size_bytes")
}

// CheckSnapshotQuota refuses a snapshot once the quota is exceeded. What a new snapshot will take is not known, since
// that grows as its volume changes.
func (s Scope) CheckSnapshotQuota(volume string, quota api.Quota) error {
	if quota.ProvisionedBytes+quota.SnapshotBytes <= quota.LimitBytes {
		return nil
	}
	return api.Errorf(api.CodeNoSpace, "volume %q cannot have another snapshot, because %s", volume,
		s.explainQuota(quota))
}

func (s Scope) explainQuota(quota api.Quota) string {
	text := fmt.Sprintf("the volumes of %s already have %s of this token's quota of %s", s,
		api.FormatSize(quota.ProvisionedBytes), api.FormatSize(quota.LimitBytes))
	if quota.SnapshotBytes > 0 {
		text += ", and their snapshots " + api.FormatSize(quota.SnapshotBytes)
	}
	return text + "; delete some, or ask for a larger quota"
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

package api

import (
	"regexp"
	"strings"
)

// MaxScopeBytes bounds the text of a token's scope.
const MaxScopeBytes = 128

var scopeValuePattern = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?$`)

// ParseScope reads the scope of a token, which is one label as KEY=VALUE. The error is an [*Error] for "scope".
func ParseScope(typed string) (key, value string, err error) {
	key, value, _ = strings.Cut(strings.TrimPrefix(typed, "\uFEFF"), "=")
	key, value = strings.TrimSpace(key), strings.TrimSpace(value)
	switch domain, _, _ := strings.Cut(strings.ToLower(key), "/"); {
	case len(key)+len("=")+len(value) > MaxScopeBytes:
		return "", "", invalid("scope", "the scope is too long; shorten it to %d characters", MaxScopeBytes)
	case !IsLabelKey(key) || !scopeValuePattern.MatchString(value):
		return "", "", invalid("scope", "%.80q is not a scope; give one label as KEY=VALUE, such as team=payments, "+
			"with letters, digits and inner dots, hyphens or underscores in the value", typed)
	case strings.HasSuffix("."+domain, ".stowage.dev"):
		return "", "", invalid("scope",
			"Stowage sets the label %q for any caller, so it cannot be a scope; choose a key such as team", key)
	}
	return key, value, nil
}

// Quota says how much the volumes and snapshots of a scope may take, and how much they have.
type Quota struct {
	LimitBytes       int64 `json:"limit_bytes"`
	ProvisionedBytes int64 `json:"provisioned_bytes" doc:"The sum of the sizes of the volumes outside the trash."`
	SnapshotBytes    int64 `json:"snapshot_bytes" doc:"The space that only the snapshots hold."`
}

// AvailableBytes returns how much more may be provisioned.
func (q Quota) AvailableBytes() int64 { return max(0, q.LimitBytes-q.ProvisionedBytes-q.SnapshotBytes) }

// String describes the quota, as in "20 GiB of 100 GiB is provisioned".
func (q Quota) String() string {
	text := FormatSize(q.ProvisionedBytes) + " of " + FormatSize(q.LimitBytes) + " is provisioned"
	if q.SnapshotBytes > 0 {
		text += ", and snapshots take " + FormatSize(q.SnapshotBytes)
	}
	return text
}

package scope_test

import (
	"testing"

	"stowage.dev/stowage/server/restic"
	"stowage.dev/stowage/server/scope"
	"stowage.dev/stowage/test/require"
)

var ours = scope.Scope{Key: "team", Value: "a", IsScopeKey: func(key string) bool { return key != "tier" }}

func TestMessagesAreRedacted(t *testing.T) {
	failure := (&restic.Error{Command: "backup", Output: `open "s3:host/bucket": denied`}).Error()
	const hidden = "restic failed, and an administrator can see why"
	for message, want := range map[string]string{
		failure + "; try again":              hidden + "; try again",
		failure[:len(failure)-5] + "…":       hidden,
		"admits node:w1@team=a, read-only":   "admits node:w1, read-only",
		"node:w1@team=ab mounts it":          scope.OtherNode + " mounts it",
		"is granted to node:w1.example.":     "is granted to " + scope.OtherNode + ".",
		`"node:a b" is not like node:NAME`:   `"node:a b" is not like node:NAME`,
		"admits iqn.2026-12.test:node:first": "admits iqn.2026-12.test:node:first",
	} {
		require.Equal(t, want, ours.Redact(message))
		require.Equal(t, message, scope.Scope{}.Redact(message))
	}
}

func TestARestoredVolumeEntersOnlyTheCallersScope(t *testing.T) {
	old := map[string]string{"team": "b", "cluster": "x", "tier": "gold"}
	require.Equal(t, map[string]string{"team": "a", "tier": "gold"}, ours.Relabel(old))
	require.NoError(t, ours.CheckLabels(nil, ours.Relabel(old)))
	require.Equal(t, old, scope.Scope{}.Relabel(old))
}

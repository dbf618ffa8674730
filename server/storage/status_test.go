package storage_test

import (
	"strings"
	"testing"

	"stowage.dev/stowage/api"
	. "stowage.dev/stowage/server/storage/storagetest"
)

func TestTheWarningAboutTheFirstPoolEndsOnceItsAdviceIsFollowed(t *testing.T) {
	t.Parallel()
	a := New(t, MountSmall("default", 32*MiB), MountSmall("fast", 32*MiB))
	require := func(advice string) {
		t.Helper()
		shown := map[string]string{"card": strings.Join(Got(a.Pools.Get(a.Ctx, "default"))(t).Warnings, "")}
		shown["alarm"], shown["doctor"] = "", ""
		for _, alarm := range a.Alarms() {
			if alarm.Pool == "default" {
				shown["alarm"] += alarm.Message
			}
		}
		for _, finding := range Got(a.Recovery.Audit(a.Ctx, "default"))(t).Findings {
			if finding.Remedy != "" {
				shown["doctor"] += finding.Summary
			}
		}
		for place, text := range shown {
			if !strings.Contains(text, advice) || advice == "" && text != "" {
				t.Errorf("the %s says %q, want %q", place, text, advice)
			}
		}
	}
	a.Create(Request("db", api.TypeBlock))
	require("add a pool on a disk")
	Equal(t, strings.Contains(strings.Join(a.AddPool("fast").Warnings, ""), "tmpfs"), true)
	Got(a.Pools.Update(a.Ctx, "fast", api.UpdatePool{Default: true}))(t)
	require("move its volumes")
	Must(t, a.Volumes.Delete(a.Ctx, "db"))
	require("")
}

package web

import (
	"slices"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/auth"
	"stowage.dev/stowage/server/paging"
	"stowage.dev/stowage/server/protection"
	"stowage.dev/stowage/server/volumes"
)

// protectionPaths holds the first segment of each path that belongs to the menu's entry "Protection", also after /new/.
var protectionPaths = []string{
	"protection", "schedule", "schedules", "backups", "backup-target", "backup-targets",
	"replication", "replications", "peer", "peers",
}

// protectionHandler shows when each volume was last protected, and which volumes never were.
type protectionHandler struct {
	volumes  *volumes.Service
	registry *protection.Registry
}

func (h *protectionHandler) routes() routes {
	return routes{
		pages: []page{
			{"/protection", auth.Read, h.protectionList},
		},
	}
}

type protectedVolume struct {
	volumes.Summary
	api.Protection
}

func (h *protectionHandler) withProtection(volume volumes.Summary) protectedVolume {
	of := protection.Volume{ID: volume.ID, Name: volume.Name, Labels: volume.Labels}
	return protectedVolume{volume, h.registry.Of(of)}
}

// unprotected returns the volumes that have no copy and no schedule, in no order.
func (h *protectionHandler) unprotected() []volumes.Summary {
	return slices.DeleteFunc(h.volumes.Summaries(), func(volume volumes.Summary) bool {
		return volume.State == api.StateReplica || !h.withProtection(volume).None()
	})
}

func summaryName(volume volumes.Summary) string { return volume.Name }

// coverage counts the volumes that each method protects, and names the first few that nothing does. It leaves out
// replicas of other appliances' volumes.
type coverage struct {
	Volumes, Scheduled, Snapshotted, BackedUp, Replicated int64

	Unprotected     []protectedVolume
	MoreUnprotected int64
}

func (c *coverage) count(p api.Protection) {
	c.Volumes++
	if len(p.Schedules) > 0 {
		c.Scheduled++
	}
	for _, point := range p.Latest {
		switch point.Method {
		case api.BySnapshot:
			c.Snapshotted++
		case api.ByBackup:
			c.BackedUp++
		case api.ByReplica:
			c.Replicated++
		}
	}
}

func (h *protectionHandler) coverage() (c coverage, err error) {
	var unprotected []volumes.Summary
	for _, volume := range h.volumes.Summaries() {
		if volume.State == api.StateReplica {
			continue
		}
		has := h.withProtection(volume).Protection
		if c.count(has); has.None() {
			unprotected = append(unprotected, volume)
		}
	}
	const shown = 10
	page, err := paging.Of(unprotected, api.Paging{Limit: shown}, summaryName, h.withProtection)
	c.Unprotected, c.MoreUnprotected = page.Items, int64(len(unprotected)-len(page.Items))
	return c, err
}

func (h *protectionHandler) protectionList(v *visit) error {
	list := h.volumes.Summaries
	if v.FormValue("only") == "unprotected" {
		list = h.unprotected
	}
	seen := slices.DeleteFunc(list(), func(volume volumes.Summary) bool {
		return !v.caller.Scope.Covers(volume.Labels)
	})
	page, err := paging.Of(seen, v.paging(), summaryName, h.withProtection)
	return show(v, "protection", "Protection", page, err)
}

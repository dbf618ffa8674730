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

// unprotectedData names the first few volumes that nothing protects, and counts the rest.
type unprotectedData struct {
	First []protectedVolume
	More  int64
}

func (h *protectionHandler) firstUnprotected() (unprotectedData, error) {
	const shown = 10
	all := h.unprotected()
	page, err := paging.Of(all, api.Paging{Limit: shown}, summaryName, h.withProtection)
	return unprotectedData{page.Items, int64(len(all) - len(page.Items))}, err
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

package web

import (
	"slices"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/paging"
	"stowage.dev/stowage/server/protection"
	"stowage.dev/stowage/server/volumes"
)

// protectionPaths holds the first segment of each path that belongs to the menu's entry "Protection", also after /new/.
var protectionPaths = []string{
	"protection", "schedule", "schedules", "backups", "backup-target", "backup-targets",
	"replication", "replications", "peer", "peers",
}

type protectedVolume struct {
	volumes.Summary
	api.Protection
}

func (s *Site) withProtection(volume volumes.Summary) protectedVolume {
	of := protection.Volume{ID: volume.ID, Name: volume.Name, Labels: volume.Labels}
	return protectedVolume{volume, s.config.Storage.Protection.Of(of)}
}

// unprotected returns the volumes that have no copy and no schedule, in no order.
func (s *Site) unprotected() []volumes.Summary {
	return slices.DeleteFunc(s.config.Storage.Volumes.Summaries(), func(volume volumes.Summary) bool {
		return volume.State == api.StateReplica || !s.withProtection(volume).None()
	})
}

func summaryName(volume volumes.Summary) string { return volume.Name }

// unprotectedData names the first few volumes that nothing protects, and counts the rest.
type unprotectedData struct {
	First []protectedVolume
	More  int64
}

func (s *Site) firstUnprotected() (unprotectedData, error) {
	const shown = 10
	all := s.unprotected()
	page, err := paging.Of(all, api.Paging{Limit: shown}, summaryName, s.withProtection)
	return unprotectedData{page.Items, int64(len(all) - len(page.Items))}, err
}

func (s *Site) protectionList(v *visit) error {
	list := s.config.Storage.Volumes.Summaries
	if v.FormValue("only") == "unprotected" {
		list = s.unprotected
	}
	seen := slices.DeleteFunc(list(), func(volume volumes.Summary) bool {
		return !v.caller.Scope.Covers(volume.Labels)
	})
	page, err := paging.Of(seen, v.paging(), summaryName, s.withProtection)
	return show(v, "protection", "Protection", page, err)
}

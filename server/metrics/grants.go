package metrics

var pendingGrants = describe("pending_grant_changes", "Changes of grants and groups that are not yet known to hold.")

func (s Sources) collectGrants(out sink) { out.gauge(pendingGrants, int64(s.PendingGrants())) }

package metrics

var pendingGrants = describe("pending_grant_changes", "Denies and changes of client groups that are still pending.")

func (s Sources) collectGrants(out sink) { out.gauge(pendingGrants, int64(s.PendingGrants())) }

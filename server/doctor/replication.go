package doctor

import "stowage.dev/stowage/api"

// checkReplications returns a finding for each replication that needs attention, or else one for all.
func checkReplications(replications []api.Replication) (findings []api.Finding) {
	for _, r := range replications {
		c := check{"replication", r.Volume}
		switch problem := r.Alarm(); {
		case r.State == api.ReplicationUnconfirmed:
			findings = append(findings, c.fail("bring the peer back; or, if it has not promoted its replica, run "+
				"`stowage volume promote "+r.Volume+" --force`", "it is not served: %s", problem))
		case problem == "":
		case r.Role == api.ReplicationReplica:
			findings = append(findings, c.fail("run `stowage doctor` on its source; if that is lost, run "+
				"`stowage volume promote "+r.Volume+" --force`", "%s", problem))
		default:
			findings = append(findings,
				c.fail("remove that cause, then run `stowage replication sync "+r.Volume+"`", "%s", problem))
		}
	}
	if len(findings) == 0 && len(replications) > 0 {
		return []api.Finding{check{"replication", ""}.pass("no replica is behind; volumes: %d", len(replications))}
	}
	return findings
}

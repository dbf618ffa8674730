package doctor

import "stowage.dev/stowage/api"

// CheckReceivers returns a finding for each receiver of notifications. It sends nothing.
func CheckReceivers(receivers []api.Receiver) (findings []api.Finding) {
	for _, r := range receivers {
		c, test := check{"receiver", r.Name}, "stowage notify test "+r.Name
		switch {
		case r.Problem != "":
			findings = append(findings, c.fail("remove that cause, then run `"+test+"`", "%s", r.Problem))
		case r.DeliveredAt == nil:
			findings = append(findings, c.warn(test, "nothing has been delivered to it yet"))
		default:
			findings = append(findings, c.pass("the last delivery succeeded"))
		}
	}
	return findings
}

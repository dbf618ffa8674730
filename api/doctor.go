package api

// Verdict is the outcome of a check.
type Verdict string

// The verdicts.
const (
	VerdictOK      Verdict = "ok"
	VerdictWarning Verdict = "warning" // The subject works, but has a risk or lacks a feature.
	VerdictFailure Verdict = "failure" // Something doesn't work, or data is at risk.
)

// Finding is the result of one check of an appliance or a node.
type Finding struct {
	Check   string  `json:"check" doc:"A stable identifier, such as pool-online or certificate."`
	Subject string  `json:"subject,omitempty" doc:"The pool, port or program that was checked."`
	Verdict Verdict `json:"verdict"`
	Summary string  `json:"summary"`
	Remedy  string  `json:"remedy,omitempty" doc:"The command that fixes the problem. Absent if the verdict is ok."`
}

// Checkup holds the results of the appliance's health checks.
type Checkup struct {
	Findings []Finding `json:"findings" nullable:"false"`
}

package api

// Verdict is the outcome of a check.
type Verdict string

// The verdicts.
const (
	VerdictOK      Verdict = "ok"
	VerdictWarning Verdict = "warning" // It works, with a risk or a lack.
	VerdictFailure Verdict = "failure" // Something doesn't work, or data is at risk.
)

// Finding is the result of one check of an appliance or a node.
type Finding struct {
	Check   string  `json:"check" doc:"Stable, such as pool-online or certificate."`
	Subject string  `json:"subject,omitempty" doc:"The pool, port or program that was checked."`
	Verdict Verdict `json:"verdict"`
	Summary string  `json:"summary"`
	Remedy  string  `json:"remedy,omitempty" doc:"The command that mends it. Present unless the verdict is ok."`
}

// Checkup holds the results of all of the appliance's checks of itself.
type Checkup struct {
	Findings []Finding `json:"findings" nullable:"false"`
}

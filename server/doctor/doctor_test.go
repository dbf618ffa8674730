package doctor

import (
	"net"
	"testing"

	"stowage.dev/stowage/api"
)

// listen returns a port on loopback that answers until stop is called.
func listen(t *testing.T) (port int, stop func()) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	stop = func() { _ = listener.Close() }
	t.Cleanup(stop)
	return listener.Addr().(*net.TCPAddr).Port, stop
}

// flaw is one thing wrong with a sound setup, and the one finding that it must cause.
type flaw[Setup any] struct {
	check   string // With its subject after a space, if it has one.
	verdict api.Verdict
	cause   func(Setup)
}

func label(finding api.Finding) string {
	if finding.Subject == "" {
		return finding.Check
	}
	return finding.Check + " " + finding.Subject
}

// tryFlaws requires that every check passes on the sound setup, and is seen not to with some flaw.
func tryFlaws[Setup any](t *testing.T, sound func() Setup, run func(Setup) api.Checkup, flaws []flaw[Setup]) {
	t.Helper()
	caught := make(map[string]bool)
	for i, flaw := range flaws {
		setup := sound()
		flaw.cause(setup)
		seen := false
		for _, finding := range run(setup).Findings {
			switch {
			case label(finding) == flaw.check && finding.Verdict == flaw.verdict &&
				(finding.Remedy == "") == (flaw.verdict == api.VerdictOK):
				seen = true
				caught[finding.Check] = caught[finding.Check] || flaw.verdict != api.VerdictOK
			case finding.Verdict != api.VerdictOK:
				t.Errorf("flaw %d, of %s, gave %+v", i, flaw.check, finding)
			}
		}
		if !seen {
			t.Errorf("flaw %d gave no %s for %s", i, flaw.verdict, flaw.check)
		}
	}
	for _, finding := range run(sound()).Findings {
		if finding.Verdict != api.VerdictOK || finding.Remedy != "" || !caught[finding.Check] {
			t.Errorf("%+v should pass, and be seen to fail (%v)", finding, caught[finding.Check])
		}
	}
}

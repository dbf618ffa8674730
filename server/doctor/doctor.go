// Package doctor checks how an appliance or a node is set up. It changes nothing: each finding names the command that
// fixes it.
package doctor

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"stowage.dev/stowage/api"
)

const (
	dialTimeout = 5 * time.Second
	// maxExamples is how many objects a finding names.
	maxExamples = 5
)

// check is the name of a check and the object that it examines. Its methods build the findings.
type check struct{ name, subject string }

func (c check) pass(format string, args ...any) api.Finding {
	return api.Finding{Check: c.name, Subject: c.subject, Verdict: api.VerdictOK, Summary: fmt.Sprintf(format, args...)}
}

func (c check) warn(remedy, format string, args ...any) api.Finding {
	finding := c.pass(format, args...)
	finding.Verdict, finding.Remedy = api.VerdictWarning, remedy
	return finding
}

func (c check) fail(remedy, format string, args ...any) api.Finding {
	finding := c.warn(remedy, format, args...)
	finding.Verdict = api.VerdictFailure
	return finding
}

func examples(items []string) string {
	if len(items) <= maxExamples {
		return strings.Join(items, "; ")
	}
	return fmt.Sprintf("%s; and %d more", strings.Join(items[:maxExamples], "; "), len(items)-maxExamples)
}

// Port is where one of an appliance's listeners should answer. Number is zero if it is off.
type Port struct {
	Protocol string
	Host     string
	Number   int
}

// checkPorts connects to each port that is turned on. The function remedy gives the fix for one that doesn't answer.
func checkPorts(ctx context.Context, ports []Port, remedy func(Port) string) []api.Finding {
	findings := make([]api.Finding, len(ports))
	var dials sync.WaitGroup
	for i, port := range ports {
		dials.Go(func() { findings[i] = checkPort(ctx, port, remedy(port)) })
	}
	dials.Wait()
	return findings
}

func checkPort(ctx context.Context, port Port, remedy string) api.Finding {
	c, address := check{"port", port.Protocol}, net.JoinHostPort(port.Host, strconv.Itoa(port.Number))
	if port.Number == 0 {
		return c.pass("it is turned off")
	}
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", address)
	if err != nil {
		return c.fail(remedy, "%s does not answer: %v", address, err)
	}
	_ = conn.Close() // Nothing was sent.
	return c.pass("%s answers", address)
}

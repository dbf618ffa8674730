package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server"
	"stowage.dev/stowage/server/doctor"
)

func newDoctor() *cobra.Command {
	var format outputFormat
	var node bool
	command := &cobra.Command{
		Use: "doctor", Short: "Check the appliance, or a machine that mounts volumes",
		Long: `Check the appliance, or a machine that mounts volumes. Doctor changes nothing; for each problem, it
prints the command that fixes it. The exit status is 1 if a check fails, and 0 if there are only warnings.`,
		Example: `  stowage doctor
  STOWAGE_TOKEN=... stowage doctor --node --server https://192.0.2.1:8460 --ca ca.crt`,
		Args: argsFromUse, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(command *cobra.Command, _ []string) error {
			if node {
				return showCheckup(newPrinter(command, format), checkNode(command))
			}
			checkup, err := callOnce(command, func(s *session) (api.Checkup, error) { return s.client.Checkup(s.ctx) })
			if err != nil {
				return err
			}
			return showCheckup(newPrinter(command, format), checkup)
		},
	}
	command.Flags().BoolVar(&node, "node", false,
		"check this machine as a client; with --server, try the appliance's ports too")
	format.addFlag(command)
	addTargetFlags(command)
	return command
}

// callOnce makes one call to the appliance that the command's flags name.
func callOnce[T any](command *cobra.Command, call func(*session) (T, error)) (answer T, err error) {
	s, err := newSession(command.Context(), command)
	if err != nil {
		return answer, err
	}
	defer s.client.Close()
	answer, err = call(s)
	return answer, s.explain(err)
}

func checkNode(command *cobra.Command) api.Checkup {
	node := doctor.ThisNode()
	named := command.Flags().Changed("server") || os.Getenv(server.EnvName("server")) != ""
	if _, err := findTarget(command); err == nil || named {
		node.Appliance = func(ctx context.Context) (api.Info, error) {
			return callOnce(command, func(s *session) (api.Info, error) { return s.client.Info(ctx) })
		}
	}
	return node.Check(command.Context())
}

func showCheckup(p *printer, checkup api.Checkup) error {
	verdicts := make(map[api.Verdict]int)
	for _, finding := range checkup.Findings {
		verdicts[finding.Verdict]++
	}
	err := show(p, checkup.Findings, func() {
		for _, finding := range checkup.Findings {
			p.linef("%-8s %s: %s", finding.Verdict, strings.TrimSpace(finding.Check+" "+finding.Subject),
				finding.Summary)
			if finding.Remedy != "" {
				p.linef("%-8s fix: %s", "", finding.Remedy)
			}
		}
	})
	if failures := verdicts[api.VerdictFailure]; failures > 0 {
		return errors.Join(err, fmt.Errorf("%d of %d checks failed", failures, len(checkup.Findings)))
	}
	return err
}

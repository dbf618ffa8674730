package main

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"stowage.dev/stowage/api"
)

// parseClients splits arguments such as "A,B C", and checks them all, so that a typing mistake changes nothing.
func parseClients(args []string) ([]api.Who, error) {
	var clients []api.Who
	for _, word := range api.SplitClients(strings.Join(args, ",")) {
		who, err := api.ParseWho("who", word)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(clients, who) {
			clients = append(clients, who)
		}
	}
	if len(clients) == 0 {
		return nil, usagef("WHO is empty; give an address, a CIDR or an IQN")
	}
	return clients, nil
}

func newVolumeAllow() *cobra.Command {
	var grant api.Grant
	command := clientCommand(&cobra.Command{
		Use: "allow NAME WHO", Short: "Grant access to addresses, CIDRs, IQNs or groups, or change their grants",
		Long: "Grant access to an address, a CIDR, an IQN or group:NAME, or change its grant. WHO may be a list.",
		Example: `  stowage volume allow db iqn.2004-10.com.ubuntu:01:5f3a
  stowage volume allow web 192.0.2.0/24,198.51.100.7 --read-only`,
		ValidArgsFunction: completeRest(volumeNames, grantableGroups),
	}, func(s *session, args []string) error {
		clients, err := parseClients(args[1:])
		if err != nil {
			return err
		}
		volume, err := s.client.Volume(s.ctx, args[0])
		if err != nil {
			return err
		}
		for _, who := range clients {
			grant.Who = who.String()
			old, existed := volume.GrantTo(grant.Who)
			if volume, err = s.client.Allow(s.ctx, volume.ID, grant); err != nil {
				return err
			}
			if existed && old != grant {
				s.notef("This replaces the grant %s.", formatGrant(old))
			}
		}
		return show(s.printer, volume, func() { s.describeGrants(volume) })
	})
	addRightsFlags(command, &grant)
	return command
}

func newVolumeDeny() *cobra.Command {
	var widen, ifExists bool
	command := clientCommand(&cobra.Command{
		Use: "deny NAME WHO", Short: "Remove grants, and cut their clients off",
		Long: `Remove grants, and cut their clients off. New requests are refused at once. When the command succeeds,
those clients have no I/O in flight. If the pool does not answer, the command fails, and the deny stays in
force and shows as pending until it can be finished.

Write WHO as it is in the grant, or give a list with commas. A client keeps its access if another grant
also covers it.`,
		Example: "  stowage volume deny db 192.0.2.11", ValidArgsFunction: completeRest(volumeNames, grantedClients),
	}, func(s *session, args []string) error {
		clients, err := parseClients(args[1:])
		if err != nil {
			return err
		}
		volume, err := s.client.Volume(s.ctx, args[0])
		if err != nil {
			return err
		}
		// One failure must not leave the other clients with access.
		var failures []error
		for _, who := range clients {
			_, granted := volume.GrantTo(who.String())
			options := api.DenyOptions{Widen: widen, MustExist: granted || !ifExists}
			after, err := s.client.DenyWith(s.ctx, volume.ID, who.String(), options)
			if failures = append(failures, err); err == nil {
				volume = after
			}
		}
		if err := errors.Join(failures...); err != nil {
			return err
		}
		for _, who := range clients {
			for _, grant := range volume.Grants {
				if wider, _ := api.ParseWho("", grant.Who); wider.Covers(who) {
					s.notef("Warning: %s is not cut off, since the grant to %s covers it too.", who, grant.Who)
				}
			}
		}
		return show(s.printer, volume, func() { s.describeGrants(volume) })
	})
	addWidenFlag(command, &widen)
	command.Flags().BoolVar(&ifExists, "if-exists", false, "succeed if there is no such grant")
	return command
}

func addWidenFlag(command *cobra.Command, widen *bool) {
	command.Flags().BoolVar(widen, "widen", false, "proceed even if another grant then gives the clients more rights")
}

func grantedClients(s *session, name string) []string {
	volume, _ := s.client.Volume(s.ctx, name)
	return mapSlice(volume.Grants, func(g api.Grant) string { return g.Who })
}

// completeRest completes a command's first argument from first, and the others from what rest lists for that one.
func completeRest(first names, rest func(s *session, firstArgument string) []string) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(args) == 0 {
			return complete(first)(command, args, typed)
		}
		return complete(func(s *session, _ string) []string { return rest(s, args[0]) })(command, args, typed)
	}
}

func (p *printer) describeGrants(volume api.Volume) {
	p.linef("Volume %q admits%s", volume.Name, either(len(volume.Grants) == 0, " nobody.", ":"))
	for _, grant := range volume.Grants {
		p.linef("  %s", formatGrant(grant))
	}
	for _, pending := range volume.PendingGrants {
		p.linef("Pending: %s", formatPendingGrant(pending))
	}
}

func formatPendingGrant(pending api.PendingGrant) string {
	if pending.Grant == nil {
		return "deny " + pending.Who
	}
	return "allow " + formatGrant(*pending.Grant)
}

package main

import (
	"github.com/spf13/cobra"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/api/client"
	"stowage.dev/stowage/server/auth"
)

func newToken() *cobra.Command {
	command := group("token", "Manage API tokens", newTokenCreate(), newTokenList(), newTokenRevoke())
	command.Aliases = []string{"tokens"}
	return command
}

func newTokenCreate() *cobra.Command {
	var role string
	command := clientCommand(&cobra.Command{
		Use: "create NAME", Short: "Create a token and print its secret",
		Long: `Create a token. Only its secret is printed on standard output, and it cannot be shown again.

An admin may do everything. A provisioner manages volumes, snapshots and grants. A node registers itself and
reads the volumes published to it. A viewer reads everything except secrets and tokens.`,
		Example: "  stowage token create prometheus --role viewer > /etc/prometheus/stowage.token",
	}, func(s *session, args []string) error {
		if role == "" {
			return usagef("a token needs a --role: %s", auth.AllRoles())
		}
		token, err := s.client.CreateToken(s.ctx, api.CreateToken{Name: args[0], Role: api.Role(role)})
		if err != nil {
			return err
		}
		return showLine(s.printer, token, "%s", token.Secret)
	})
	command.Flags().StringVar(&role, "role", "", "the token's `role`: "+auth.AllRoles())
	suggest(command, "role", string(api.RoleAdmin), string(api.RoleProvisioner), string(api.RoleNode),
		string(api.RoleViewer), string(api.RoleReplica))
	return command
}

func newTokenList() *cobra.Command {
	return clientCommand(&cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List tokens, without their secrets",
		Example: "  stowage token list",
	}, func(s *session, _ []string) error {
		tokens, err := client.All(func(paging api.Paging) (api.Page[api.Token], error) {
			return s.client.Tokens(s.ctx, paging)
		})
		if err != nil {
			return err
		}
		return showList(s.printer, tokens, "NAME|ROLE|CREATED", func(token api.Token) []string {
			return []string{token.Name, string(token.Role), formatTime(token.CreatedAt)}
		})
	})
}

func newTokenRevoke() *cobra.Command {
	return clientCommand(&cobra.Command{
		Use: "revoke NAME", Short: "Revoke a token, with immediate effect",
		Example: "  stowage token revoke prometheus", ValidArgsFunction: completeFirst(tokenNames),
	}, func(s *session, args []string) error {
		if err := s.client.RevokeToken(s.ctx, args[0]); err != nil {
			return err
		}
		return showLine(s.printer, removed{Name: args[0]}, "Token %q is revoked.%s", args[0],
			either(args[0] == auth.LocalName, " The appliance has put a new one in its data directory.", ""))
	})
}

package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"stowage.dev/stowage/api"
)

const completionTimeout = 2 * time.Second

var fullPage = api.Paging{Limit: api.MaxPageSize}

// names lists the completions of an argument that begins with typed. It returns none if the call to the API fails.
type names func(s *session, typed string) []string

// completeFirst completes only a command's first argument.
func completeFirst(list names) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return complete(list)(command, args, typed)
	}
}

func complete(list names) cobra.CompletionFunc {
	return func(command *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(command.Context(), completionTimeout)
		defer cancel()
		s, err := newSession(ctx, command)
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return list(s, typed), cobra.ShellCompDirectiveNoFileComp
	}
}

func completeFlag(command *cobra.Command, flag string, completion cobra.CompletionFunc) {
	cobra.CheckErr(command.RegisterFlagCompletionFunc(flag, completion)) // It fails only on a misspelt flag.
}

func suggest(command *cobra.Command, flag string, values ...string) {
	completeFlag(command, flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
}

func mapSlice[From, To any](items []From, convert func(From) To) []To {
	var out []To
	for _, item := range items {
		out = append(out, convert(item))
	}
	return out
}

func volumeNames(s *session, typed string) []string { return searchVolumes(s, typed, false) }
func trashNames(s *session, typed string) []string  { return searchVolumes(s, typed, true) }

func searchVolumes(s *session, typed string, deleted bool) []string {
	page, _ := s.client.Volumes(s.ctx, api.VolumeFilter{Paging: fullPage, Search: typed, Deleted: deleted})
	return mapSlice(page.Items, func(v api.Volume) string { return v.Name })
}

func snapshotNames(s *session, _ string) []string {
	page, _ := s.client.Snapshots(s.ctx, api.SnapshotFilter{Paging: fullPage})
	return mapSlice(page.Items, snapshotName)
}

func sourceNames(s *session, typed string) []string {
	return append(volumeNames(s, typed), snapshotNames(s, typed)...)
}

func poolNames(s *session, _ string) []string {
	page, _ := s.client.Pools(s.ctx, fullPage)
	return mapSlice(page.Items, func(p api.Pool) string { return p.Name })
}

func tokenNames(s *session, _ string) []string {
	page, _ := s.client.Tokens(s.ctx, fullPage)
	return mapSlice(page.Items, func(t api.Token) string { return t.Name })
}

func nodeNames(s *session, _ string) []string {
	page, _ := s.client.Nodes(s.ctx, fullPage)
	return mapSlice(page.Items, func(n api.Node) string { return n.Name })
}

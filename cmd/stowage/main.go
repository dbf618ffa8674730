// Command stowage is the appliance, its CSI driver, and the command line that manages it.
//
// This package only parses flags and prints results. Each command calls package server or api/client.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

// version is set by the linker.
var version = "development"

func main() {
	stopSignals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // As it is under nohup.
		stopSignals = append(stopSignals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), stopSignals...)
	context.AfterFunc(ctx, stop) // A second signal ends the process immediately.
	os.Exit(run(ctx, os.Args[1:]))
}

func run(ctx context.Context, args []string) int {
	root := newRoot()
	root.SetArgs(args)
	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	return fail(command, args, err)
}

func newRoot() *cobra.Command {
	root := group("stowage", "Block and file volumes over iSCSI, NFS and SMB",
		newServe(), newVolume(), newSnapshot(), newPool(), newToken(), newNode(), newKubernetes(), newCSI(),
		newSchedule(), newBackup(), newPeer(), newReplication(), newJob(),
		newGroup(), newUser(), newAccess(), newNotify(),
		newTop(), newConnections(), newEvents(), newInfo(), newDoctor(), newRecover(), newVersion(), newManual())
	root.Example = `  stowage serve
  stowage volume create db --type block --size 10GiB --allow 192.0.2.11
  stowage volume create web --type file --size 50GiB --allow 192.0.2.0/24`
	root.Version = version
	root.SetVersionTemplate("stowage {{.Version}}\n")
	root.SilenceErrors, root.SilenceUsage, root.DisableAutoGenTag = true, true, true
	root.SetFlagErrorFunc(func(command *cobra.Command, err error) error {
		if words := command.Flags().Args(); command.HasSubCommands() && len(words) > 0 {
			return unknownCommand(command, words[0]) // A mistyped subcommand makes its flags unknown too.
		}
		return usageError{explainFlag(err)}
	})
	return root
}

// usageError is a mistake in the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// group returns a command that only has subcommands. Unlike cobra's default, it fails on an unknown subcommand.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	parent := &cobra.Command{
		Use: use, Short: short, Args: cobra.ArbitraryArgs, SuggestionsMinimumDistance: 2,
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) == 0 {
				return command.Help()
			}
			return unknownCommand(command, args[0])
		},
	}
	parent.AddCommand(commands...)
	return parent
}

func unknownCommand(parent *cobra.Command, word string) error {
	hint := ""
	if near := parent.SuggestionsFor(word); len(near) > 0 {
		hint = "; did you mean " + strings.Join(near, " or ") + "?"
	}
	return usagef("unknown command %.80q%s", word, hint)
}

// argsFromUse checks the number of arguments against the command's Use line: NAME, [NAME] or NAME....
func argsFromUse(command *cobra.Command, args []string) error {
	wanted := strings.Fields(command.Use)[1:]
	switch {
	case len(args) < len(wanted) && !strings.HasPrefix(wanted[len(args)], "["):
		return usagef("%s is missing; write `%s %s`", wanted[len(args)], command.CommandPath(),
			strings.Join(wanted, " "))
	case len(args) > len(wanted) && !strings.HasSuffix(command.Use, "..."):
		return usagef("%.80q is one argument too many", args[len(wanted)])
	}
	return nil
}

package main

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"stowage.dev/stowage/server"
)

func newServe() *cobra.Command {
	var (
		config server.Config
		check  bool
	)
	settings := pflag.NewFlagSet("serve", pflag.ContinueOnError)
	config.AddFlags(settings)
	command := &cobra.Command{
		Use: "serve", Short: "Run the appliance", Args: argsFromUse,
		Long: `Run the appliance. The first start creates the data directory, a pool in it, and an admin token.

A flag overrides its environment variable (STOWAGE_DATA_DIR for --data-dir), which overrides the YAML file
given with --config (data-dir: /srv/stowage). On SIGTERM, the server finishes requests in flight and flushes.`,
		Example: `  stowage serve
  stowage serve --api :8460 --advertise nas.example.com --smb :445
  stowage serve --config /etc/stowage/stowage.yaml --iscsi off
  stowage serve --config /etc/stowage/stowage.yaml --check`,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := config.Resolve(settings, os.Getenv); err != nil {
				return err
			}
			if check {
				if err := config.Check(); err != nil {
					return err
				}
				_, err := fmt.Fprintln(command.OutOrStdout(), "The settings are valid.")
				return err
			}
			signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // Keep serving if the log's pipe is closed.
			// The ballast makes garbage collections rarer, but only for as long as it is reachable.
			ballast := tuneRuntime()
			defer runtime.KeepAlive(ballast)
			return server.Run(command.Context(), config, version, command.ErrOrStderr())
		},
	}
	command.Flags().AddFlagSet(settings)
	command.Flags().BoolVar(&check, "check", false, "only check the settings and the files that they name, and exit")
	return command
}

func newVersion() *cobra.Command {
	var format outputFormat
	command := &cobra.Command{
		Use: "version", Short: "Print the version of this binary", Example: "  stowage version", Args: argsFromUse,
		RunE: func(command *cobra.Command, _ []string) error {
			out := newPrinter(command, format)
			return show(out, map[string]string{"version": version, "go": runtime.Version()}, func() {
				out.linef("stowage %s", version)
			})
		},
	}
	format.addFlag(command)
	return command
}

package main

import (
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"stowage.dev/stowage/server"
)

func newServe() *cobra.Command {
	var config server.Config
	settings := pflag.NewFlagSet("serve", pflag.ContinueOnError)
	config.AddFlags(settings)
	command := &cobra.Command{
		Use: "serve", Short: "Run the appliance", Args: argsOfUse,
		Long: `Run the appliance. The first start makes the data folder, a pool in it, and an admin token.

A setting comes from its flag, else from its variable (--data-dir is STOWAGE_DATA_DIR), else from the
YAML file of --config (data-dir: /srv/stowage). SIGTERM drains the clients' requests and flushes.`,
		Example: `  stowage serve
  stowage serve --api :8460 --advertise nas.example.com --smb :445
  stowage serve --config /etc/stowage/stowage.yaml --iscsi off`,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := config.Resolve(settings, os.Getenv); err != nil {
				return err
			}
			signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // Volumes outlive the reader of the log.
			defer runtime.KeepAlive(tuneRuntime())
			return server.Run(command.Context(), config, version, command.ErrOrStderr())
		},
	}
	command.Flags().AddFlagSet(settings)
	return command
}

func newVersion() *cobra.Command {
	var format outputFormat
	command := &cobra.Command{
		Use: "version", Short: "Print this program's version", Example: "  stowage version", Args: argsOfUse,
		RunE: func(command *cobra.Command, _ []string) error {
			out := newPrinter(command, format)
			return show(out, map[string]string{"version": version, "go": runtime.Version()}, func() { out.linef("stowage %s", version) })
		},
	}
	format.addFlag(command)
	return command
}

package main

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/spf13/cobra"

	"stowage.dev/stowage/server/csi"
	"stowage.dev/stowage/server/csi/fleet"
)

const probeTimeout = 10 * time.Second

func newCSI() *cobra.Command {
	var mode, endpoint, appliances, nodeName string
	var inPod bool
	command := &cobra.Command{
		Use: "csi", Short: "Run the CSI driver for Kubernetes", Args: argsFromUse,
		Long: `Run the CSI driver for Kubernetes. The Helm chart does this for you.

--appliances takes the file that ` + "`stowage kubernetes connect`" + ` prints. Without it, the driver
uses one appliance, and one token for all calls: the appliance of --server, or else the one on this machine.`,
		Example: `  stowage csi --mode controller --endpoint unix:///csi/csi.sock --appliances stowage-values.yaml
  stowage csi --mode node --endpoint unix:///csi/csi.sock --appliances stowage-values.yaml --node-name worker-1`,
		RunE: func(command *cobra.Command, _ []string) error {
			config, err := findFleet(command, appliances)
			if err != nil {
				return err
			}
			log := slog.New(slog.NewTextHandler(command.ErrOrStderr(), nil))
			driver, err := csi.New(csi.Options{
				Mode: csi.Mode(mode), Fleet: config, NodeName: nodeName, InPod: inPod, Version: version, Log: log,
			})
			if err != nil {
				return err
			}
			listener, err := csi.Listen(endpoint)
			if err != nil {
				return err
			}
			log.Info("ready", "mode", mode, "endpoint", endpoint, "version", version)
			return driver.Serve(command.Context(), listener)
		},
	}
	defaultEndpoint := cmp.Or(os.Getenv("CSI_ENDPOINT"), "unix:///csi/csi.sock")
	command.PersistentFlags().StringVar(&endpoint, "endpoint", defaultEndpoint,
		"the driver's `socket`; CSI_ENDPOINT sets the default")
	flags := command.Flags()
	flags.StringVar(&mode, "mode", string(csi.ModeAll), "the `services` to run: controller, node or all")
	flags.StringVar(&appliances, "appliances", "", "YAML `file` that lists the appliances")
	flags.StringVar(&nodeName, "node-name", "", "this node's `name` in Kubernetes (default: its host name)")
	flags.BoolVar(&inPod, "in-pod", false,
		"run the host's iSCSI and Lustre programs in the host's namespaces; needs a privileged pod with hostPID")
	addTargetFlags(command)
	command.MarkFlagsMutuallyExclusive("appliances", "server")

	command.AddCommand(&cobra.Command{
		Use: "probe", Short: "Check that the driver answers", Args: argsFromUse,
		Example: "  stowage csi probe --endpoint unix:///csi/csi.sock",
		RunE: func(command *cobra.Command, _ []string) error {
			ctx, cancel := context.WithTimeout(command.Context(), probeTimeout)
			defer cancel()
			return csi.Probe(ctx, endpoint)
		},
	})
	return command
}

func findFleet(command *cobra.Command, file string) (fleet.Config, error) {
	if file != "" {
		return fleet.LoadConfig(file)
	}
	found, err := findTarget(command)
	return fleet.Single(found.Config), err
}

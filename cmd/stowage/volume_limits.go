package main

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"stowage.dev/stowage/api"
)

type limitFlags struct{ iops, bandwidth string }

func (f *limitFlags) addTo(command *cobra.Command) {
	command.Flags().StringVar(&f.iops, "max-iops", "",
		"limit iSCSI and NFS to this `number` of operations per second; 0 is no limit")
	command.Flags().StringVar(&f.bandwidth, "max-bandwidth", "",
		"limit iSCSI and NFS to this `size` per second, such as 100MiB; 0 is no limit")
}

// parse returns the limits. Each is nil if its flag was not given.
func (f *limitFlags) parse(command *cobra.Command) (iops, bandwidth *int64, err error) {
	var limits api.IOLimits
	if command.Flags().Changed("max-iops") {
		iops = &limits.MaxIOPS
		limits.MaxIOPS, err = api.ParseIOPS(f.iops)
	}
	if command.Flags().Changed("max-bandwidth") && err == nil {
		bandwidth = &limits.MaxBandwidth
		limits.MaxBandwidth, err = api.ParseBandwidth(f.bandwidth)
		if note := api.DecimalSizeNote(strings.TrimSuffix(f.bandwidth, "/s")); err == nil && note != "" {
			newPrinter(command, formatTable).notef("%s", note)
		}
	}
	return iops, bandwidth, err
}

// forNewVolume returns the limits, with none where a flag was not given.
func (f *limitFlags) forNewVolume(command *cobra.Command) (limits api.IOLimits, err error) {
	iops, bandwidth, err := f.parse(command)
	if iops != nil {
		limits.MaxIOPS = *iops
	}
	if bandwidth != nil {
		limits.MaxBandwidth = *bandwidth
	}
	return limits, err
}

func addIOLimits(f *fields, v api.Volume) {
	if limits := v.DescribeLimits(); limits != "" {
		f.add("I/O limits", limits+either(slices.Contains(v.Protocols, api.ProtocolSMB), "; SMB is not limited", ""))
	}
}

package main

import (
	"github.com/hashicorp/terraform-plugin-framework/types"

	"stowage.dev/stowage/api"
)

func (m volumeModel) ioLimits() (limits api.IOLimits, err error) {
	limits.MaxIOPS = m.MaxIOPS.ValueInt64()
	if !m.MaxBandwidth.IsNull() {
		limits.MaxBandwidth, err = api.ParseBandwidth(m.MaxBandwidth.ValueString())
	}
	return limits, err
}

// setIOLimits follows the appliance's limits, and keeps the configuration's spelling of those that are the same.
func (m *volumeModel) setIOLimits(actual api.IOLimits) {
	known, err := m.ioLimits()
	if known.MaxIOPS != actual.MaxIOPS {
		m.MaxIOPS = types.Int64Value(actual.MaxIOPS)
	}
	if err != nil || known.MaxBandwidth != actual.MaxBandwidth {
		m.MaxBandwidth = types.StringValue(api.FormatExactSize(actual.MaxBandwidth))
	}
}

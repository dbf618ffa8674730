package volumes

import (
	"context"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/record"
)

// setIOLimits gives r the limits that request names, and keeps the others.
func setIOLimits(r *record.Volume, request api.UpdateVolume) error {
	if request.MaxIOPS != nil {
		r.IOLimits.MaxIOPS = *request.MaxIOPS
	}
	if request.MaxBandwidth != nil {
		r.IOLimits.MaxBandwidth = *request.MaxBandwidth
	}
	return r.IOLimits.ValidateLimits()
}

func (s *Service) reportIOLimits(ctx context.Context, v *catalog.Volume, limits api.IOLimits) {
	if limits == (api.IOLimits{}) {
		s.Report.Info(ctx, v.Subject(), "volume.changed", "no longer has I/O limits")
	} else {
		s.Report.Info(ctx, v.Subject(), "volume.changed", "is limited to %s", limits.DescribeLimits())
	}
}

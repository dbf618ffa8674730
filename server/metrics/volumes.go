package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/gateway/access"
)

var (
	volumeInfo = describe("volume_info", "Always 1; its labels describe the volume.",
		"volume", "id", "pool", "type", "state", "claim_namespace", "claim")
	volumeSize       = describe("volume_size_bytes", "The volume's size.", "volume")
	volumeUsed       = describe("volume_used_bytes", "What the volume holds.", "volume")
	volumeRead       = describe("volume_read_bytes_total", "Bytes that clients have read.", "volume")
	volumeWritten    = describe("volume_written_bytes_total", "Bytes that clients have written.", "volume")
	volumeErrors     = describe("volume_errors_total", "Requests that the storage failed.", "volume")
	volumeOperations = describe("volume_operations_total", "Requests that were answered.", "volume", "op")
	volumeLatency    = describe("volume_operation_duration_seconds", "How long requests took inside the appliance.", "volume", "op")
)

func (s Sources) collectVolumes(out sink) {
	for _, volume := range s.Volumes.Summaries() {
		out.gauge(volumeInfo, 1, volume.Name, volume.ID.String(), volume.Pool, string(volume.Type), string(volume.State),
			volume.Labels[api.LabelClaimNamespace], volume.Labels[api.LabelClaimName])
		out.gauge(volumeSize, volume.SizeBytes, volume.Name)
		out.gauge(volumeUsed, volume.UsedBytes, volume.Name)

		var meter *access.Meter
		if published := s.Access.ByID(volume.ID); published != nil {
			meter = published.Meter()
		}
		// These start at zero, so that an alert sees the first error as a rise.
		totals := meter.Totals()
		out.counter(volumeRead, totals.ReadBytes, volume.Name)
		out.counter(volumeWritten, totals.WrittenBytes, volume.Name)
		out.counter(volumeErrors, totals.Errors, volume.Name)
		collectOperations(out, volume.Name, meter)
	}
}

// collectOperations leaves out the kinds of request that a volume has never had: each is 13 series.
func collectOperations(out sink, volume string, meter *access.Meter) {
	for _, op := range access.Ops {
		reading := meter.Read(op)
		if reading.Operations == 0 {
			continue
		}
		out.counter(volumeOperations, reading.Operations, volume, op.String())
		buckets := make(map[float64]uint64, len(access.LatencyBounds))
		var below uint64
		for i, bound := range access.LatencyBounds {
			below += reading.Buckets[i]
			buckets[bound.Seconds()] = below
		}
		busy := time.Duration(reading.BusyNanos).Seconds()
		out <- prometheus.MustNewConstHistogram(volumeLatency, reading.Operations, busy, buckets, volume, op.String())
	}
}

package metrics

import (
	"slices"
	"time"

	dto "github.com/prometheus/client_model/go"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/server/scope"
)

// Labels that all volumes share. A scrape only reads them.
var (
	opLabels = func() (labels [len(access.Ops)]*dto.LabelPair) {
		for _, op := range access.Ops {
			labels[op] = label("op", op.String())
		}
		return labels
	}()
	one = &dto.Gauge{Value: new(1.0)}
)

func label(name, value string) *dto.LabelPair { return &dto.LabelPair{Name: &name, Value: &value} }

type family struct{ *dto.MetricFamily }

func (f family) gauge(labels []*dto.LabelPair, value int64) {
	f.Metric = append(f.Metric, &dto.Metric{Label: labels, Gauge: &dto.Gauge{Value: new(float64(value))}})
}

func (f family) counter(labels []*dto.LabelPair, value uint64) {
	f.Metric = append(f.Metric, &dto.Metric{Label: labels, Counter: &dto.Counter{Value: new(float64(value))}})
}

// gatherVolumes bypasses the registry, which would copy, hash and sort the labels of every series. The registry's check
// for duplicates is not needed, since volume names are unique.
func (s Sources) gatherVolumes(caller scope.Scope) []*dto.MetricFamily {
	var all []*dto.MetricFamily
	add := func(name string, kind dto.MetricType, help string) family {
		all = append(all, &dto.MetricFamily{Name: new(prefix + name), Type: &kind, Help: &help})
		return family{all[len(all)-1]}
	}
	var (
		info       = add("volume_info", dto.MetricType_GAUGE, "Always 1; its labels describe the volume.")
		size       = add("volume_size_bytes", dto.MetricType_GAUGE, "The volume's size.")
		used       = add("volume_used_bytes", dto.MetricType_GAUGE, "Space used by the volume.")
		inodeLimit = add("volume_inode_limit", dto.MetricType_GAUGE, "The inode limit of a file volume.")
		usedInodes = add("volume_used_inodes", dto.MetricType_GAUGE, "Inodes used by a file volume that has a limit.")
		faulted    = add("volume_faulted", dto.MetricType_GAUGE, "1 if an initiator may have lost writes.")
		read       = add("volume_read_bytes_total", dto.MetricType_COUNTER, "Bytes that clients have read.")
		written    = add("volume_written_bytes_total", dto.MetricType_COUNTER, "Bytes that clients have written.")
		failed     = add("volume_errors_total", dto.MetricType_COUNTER, "Requests that the storage failed.")
		operations = add("volume_operations_total", dto.MetricType_COUNTER, "Requests that were answered.")
		maxIOPS    = add("volume_max_iops", dto.MetricType_GAUGE, "The limit on operations per second, if any.")
		maxBytes   = add("volume_max_bytes_per_second", dto.MetricType_GAUGE, "The limit on bandwidth, if any.")
		throttled  = add("volume_throttled_operations_total", dto.MetricType_COUNTER, "Requests that a limit delayed.")
		delays     = add("volume_throttled_seconds_total", dto.MetricType_COUNTER, "The sum of those requests' delays.")
		latency    = add("volume_operation_duration_seconds", dto.MetricType_HISTOGRAM,
			"How long requests took inside the appliance.")
	)
	for _, volume := range s.Volumes.Summaries() {
		if !caller.Covers(volume.Labels) {
			continue
		}
		name := label("volume", volume.Name)
		info.Metric = append(info.Metric, &dto.Metric{Gauge: one, Label: []*dto.LabelPair{
			label("claim", volume.Labels[api.LabelClaimName]),
			label("claim_namespace", volume.Labels[api.LabelClaimNamespace]),
			label("id", volume.ID.String()), label("pool", volume.Pool), label("state", string(volume.State)),
			label("type", string(volume.Type)), name,
		}})
		named := []*dto.LabelPair{name}
		size.gauge(named, volume.SizeBytes)
		used.gauge(named, volume.UsedBytes)
		if volume.Faulted {
			faulted.gauge(named, 1)
		} else if volume.Type == api.TypeBlock {
			faulted.gauge(named, 0)
		}
		if volume.InodeLimit > 0 {
			inodeLimit.gauge(named, volume.InodeLimit)
			usedInodes.gauge(named, volume.UsedInodes)
		}

		var meter *access.Meter
		if published := s.Access.ByID(volume.ID); published != nil {
			meter = published.Meter()
			limiter := published.Limiter()
			if limit := limiter.Limits().IOPS; limit > 0 {
				maxIOPS.gauge(named, limit)
			}
			if limit := limiter.Limits().BytesPerSecond; limit > 0 {
				maxBytes.gauge(named, limit)
			}
			if requests, total := limiter.Delayed(); limiter.Active() || requests > 0 {
				throttled.counter(named, requests)
				delays.Metric = append(delays.Metric,
					&dto.Metric{Label: named, Counter: &dto.Counter{Value: new(total.Seconds())}})
			}
		}
		// These start at zero, so that an alert sees the first error as a rise.
		totals := meter.Totals()
		read.counter(named, totals.ReadBytes)
		written.counter(named, totals.WrittenBytes)
		failed.counter(named, totals.Errors)
		for _, op := range access.Ops {
			// Omit a kind of request that the volume has never had, since each kind adds 13 series.
			if reading := meter.Read(op); reading.Operations > 0 {
				labels := []*dto.LabelPair{opLabels[op], name}
				operations.counter(labels, reading.Operations)
				latency.Metric = append(latency.Metric, &dto.Metric{Label: labels, Histogram: histogram(reading)})
			}
		}
	}
	return slices.DeleteFunc(all, func(f *dto.MetricFamily) bool { return len(f.Metric) == 0 })
}

func histogram(reading access.Reading) *dto.Histogram {
	buckets := make([]*dto.Bucket, len(access.LatencyBounds))
	var below uint64
	for i, bound := range access.LatencyBounds {
		below += reading.Buckets[i]
		buckets[i] = &dto.Bucket{UpperBound: new(bound.Seconds()), CumulativeCount: new(below)}
	}
	return &dto.Histogram{SampleCount: new(reading.Operations),
		SampleSum: new(time.Duration(reading.BusyNanos).Seconds()), Bucket: buckets}
}

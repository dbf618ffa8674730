package storage

import "stowage.dev/stowage/server/report"

// AddConcerns has [Storage.Concerns] include those of a feature, whose source must read only memory. Call it only
// while the appliance starts, before the API is served.
func (s *Storage) AddConcerns(source func() []report.Concern) {
	s.moreConcerns = append(s.moreConcerns, source)
}

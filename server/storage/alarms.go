package storage

import "stowage.dev/stowage/server/report"

// AddAlarms has [Storage.Alarms] include those of a feature, whose source must read only memory. Call it only
// while the appliance starts, before the API is served.
func (s *Storage) AddAlarms(source func() []report.Alarm) {
	s.moreAlarms = append(s.moreAlarms, source)
}

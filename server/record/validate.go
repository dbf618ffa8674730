package record

import (
	"maps"
	"slices"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/report"
)

// The limits of a request.
const (
	MaxLabels          = 64
	MaxLabelValueBytes = 1024
)

// sambaSections are the section names that smb.conf reserves.
var sambaSections = []string{"global", "globals", "homes", "printers"}

// CleanLabels validates labels, and returns a copy of them, or nil if there are none.
func CleanLabels(labels map[string]string) (map[string]string, error) {
	if len(labels) == 0 {
		return nil, nil
	}
	if len(labels) > MaxLabels {
		return nil, api.Errorf(api.CodeTooLarge,
			"%d labels are too many; give at most %d", len(labels), MaxLabels).At("labels")
	}
	for key, value := range labels {
		switch {
		case !api.IsLabelKey(key):
			return nil, report.Invalid("labels", "%.70q cannot be the key of a label; start with a letter or a digit, "+
				"and continue with up to 316 of those or . _ / -", key)
		case len(value) > MaxLabelValueBytes:
			return nil, api.Errorf(api.CodeTooLarge,
				"label %q has %d bytes; shorten it to %d", key, len(value), MaxLabelValueBytes).At("labels")
		case !api.IsOneLine(value):
			return nil, report.Invalid("labels",
				"label %q holds a control character or is not UTF-8; give one line of text", key)
		}
	}
	return maps.Clone(labels), nil
}

// CheckShareName refuses a name that a volume cannot have while it is shared over SMB.
func CheckShareName(name, field string) error {
	if slices.Contains(sambaSections, name) {
		return report.Invalid(field,
			"volume %q cannot be shared over SMB, because Samba reserves that name; choose another name", name)
	}
	return nil
}

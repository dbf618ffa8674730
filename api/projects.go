package api

import (
	"strconv"
	"strings"
)

// ParseProjectRange parses FIRST-LAST. It checks only the syntax; the appliance checks that the range is usable.
func ParseProjectRange(text string) (*ProjectRange, error) {
	from, to, _ := strings.Cut(text, "-")
	first, firstErr := strconv.ParseUint(strings.TrimSpace(from), 10, 32)
	last, lastErr := strconv.ParseUint(strings.TrimSpace(to), 10, 32)
	if firstErr != nil || lastErr != nil {
		return nil, Errorf(CodeInvalid, "%.40q is not a range of project IDs; write it like 100000-199999",
			text).At("projects")
	}
	return &ProjectRange{First: uint32(first), Last: uint32(last)}, nil
}

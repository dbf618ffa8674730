package api

import (
	"fmt"
	"strings"
	"time"
)

// FormatDuration writes a time as people type it, such as 7d, 12h or 1m30s.
func FormatDuration(d time.Duration) string {
	if day := 24 * time.Hour; d != 0 && d%day == 0 {
		return fmt.Sprintf("%dd", d/day)
	}
	return strings.Replace(strings.Replace(d.String(), "m0s", "m", 1), "h0m", "h", 1)
}

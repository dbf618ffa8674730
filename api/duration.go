package api

import (
	"errors"
	"strconv"
	"strings"
	"time"
)

// ParseDuration reads a time such as 15m or 1h30m. It also accepts whole days, as in 7d, any letter case, and spaces.
func ParseDuration(typed string) (time.Duration, error) {
	text := strings.Join(strings.Fields(Fold(typed)), "")
	value, err := time.ParseDuration(text)
	if number, inDays := strings.CutSuffix(text, "d"); inDays {
		var days uint64
		days, err = strconv.ParseUint(number, 10, 16)
		value = time.Duration(days) * 24 * time.Hour
	}
	if err != nil {
		return 0, errors.New("write a time with its unit, like 30s, 15m, 72h or 7d")
	}
	return value, nil
}

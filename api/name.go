package api

import (
	"regexp"
	"strings"
)

var (
	namePattern = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)
	idPattern   = regexp.MustCompile(`^[0-9a-f]{24}$`)
)

// CleanName returns what was typed as the name of a new object, in lower case. If it cannot be one, the
// error is an [*Error] that speaks of kind, such as "volume", and blames field.
func CleanName(kind, field, typed string) (string, error) {
	name := strings.ToLower(typed)
	switch {
	case !namePattern.MatchString(name):
		return "", Errorf(CodeInvalid, "%.70q cannot name a %s; use 1 to 63 letters, digits and inner hyphens, such as db-1", typed, kind).At(field)
	case idPattern.MatchString(name):
		return "", Errorf(CodeInvalid, "%q cannot name a %s, since 24 hex digits are read as an ID; choose another name", typed, kind).At(field)
	}
	return name, nil
}

// IsID reports whether text is the ID of a volume, a snapshot or a pool, as the API writes it.
func IsID(text string) bool { return idPattern.MatchString(text) }

package fleet

import (
	"crypto/sha256"
	"fmt"
	"regexp"
)

var (
	namePattern = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)
	idPattern   = regexp.MustCompile(`^[0-9a-f]{24}$`)
)

// IsID reports whether a handle is an ID. A static volume's handle may be a name instead.
func IsID(handle string) bool { return idPattern.MatchString(handle) }

// NameFor returns the name on an appliance of the volume or snapshot that Kubernetes calls csiName.
func NameFor(csiName string) string {
	if namePattern.MatchString(csiName) && !IsID(csiName) {
		return csiName
	}
	sum := sha256.Sum256([]byte(csiName))
	return fmt.Sprintf("csi-%x", sum[:20])
}

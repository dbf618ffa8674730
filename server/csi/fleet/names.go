package fleet

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"stowage.dev/stowage/api"
)

// isName reports whether text is a valid name without any normalization. CSI handles are case-sensitive.
func isName(text string) bool {
	clean, err := api.CleanName("volume", "name", text)
	return err == nil && clean == text
}

// NameFor returns the appliance's name for the volume or snapshot that Kubernetes calls csiName. A csiName that is
// not a valid name is hashed. So is one with an underscore, because earlier releases stored it under its hash.
func NameFor(csiName string) string {
	if isName(csiName) && !strings.Contains(csiName, "_") {
		return csiName
	}
	sum := sha256.Sum256([]byte(csiName))
	return fmt.Sprintf("csi-%x", sum[:20])
}

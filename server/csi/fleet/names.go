package fleet

import (
	"crypto/sha256"
	"fmt"

	"stowage.dev/stowage/api"
)

// isName reports whether text is a name as it stands. Handles differ if their letter case does.
func isName(text string) bool {
	clean, err := api.CleanName("volume", "name", text)
	return err == nil && clean == text
}

// NameFor returns the name on an appliance of the volume or snapshot that Kubernetes calls csiName.
func NameFor(csiName string) string {
	if isName(csiName) {
		return csiName
	}
	sum := sha256.Sum256([]byte(csiName))
	return fmt.Sprintf("csi-%x", sum[:20])
}

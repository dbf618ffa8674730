package api

import "strings"

// FormatProtocols lists protocols for a message, as in "nfs4, smb".
func FormatProtocols(protocols []Protocol) string {
	names := make([]string, len(protocols))
	for i, protocol := range protocols {
		names[i] = string(protocol)
	}
	return strings.Join(names, ", ")
}

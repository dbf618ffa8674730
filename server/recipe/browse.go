package recipe

import (
	"slices"

	"stowage.dev/stowage/api"
)

// BrowseHint tells a volume's users where they find its snapshots. It is empty for a disk.
func BrowseHint(volume api.Volume) string {
	if volume.Type != api.TypeFile {
		return ""
	}
	hint := "Clients can copy files out of .snapshots/NAME in the volume's root, unless it has a .snapshots of its own."
	if slices.Contains(volume.Protocols, api.ProtocolSMB) {
		hint += " Windows also shows snapshots as Previous Versions."
	}
	return hint
}

package node

import (
	"testing"

	"stowage.dev/stowage/api"
)

func TestAStagedNFSMountIsRecognisedWhateverItsSecret(t *testing.T) {
	const id, otherID = "0123456789abcdef01234567", "0123456789abcdef0123456f"
	for source, want := range map[string]bool{
		"192.0.2.1:/" + id + "+CURRENT": true, "192.0.2.1:/" + id + "+EARLIER": true, "192.0.2.1:/web": true,
		"192.0.2.1:/" + otherID + "+CURRENT": false, "192.0.2.1:/old-web": false,
	} {
		if got := isSource(source, ":/"+id+"+CURRENT", api.Volume{ID: id, Name: "web"}); got != want {
			t.Errorf("%s gave %v", source, got)
		}
	}
}

package api

import (
	"regexp"
	"strings"
	"unicode"
)

// GrantTo returns the volume's grant to a client, however that is spelled.
func (v Volume) GrantTo(typed string) (Grant, bool) {
	who, err := ParseWho("", typed)
	for _, grant := range v.Grants {
		if err == nil && grant.Who == who.String() {
			return grant, true
		}
	}
	return Grant{}, false
}

// Rights describes what a grant allows, as in "read-only, root squashed".
func (g Grant) Rights() string {
	text := "read, write"
	if g.ReadOnly {
		text = "read-only"
	}
	if g.RootSquash {
		text += ", root squashed"
	}
	if g.AnyPort {
		text += ", any port"
	}
	if g.Direct {
		text += ", direct"
	}
	return text
}

// SplitClients splits a list of clients at its commas and white space.
func SplitClients(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == '\uFEFF' || unicode.IsSpace(r) })
}

// PendingGrant is a change that takes access away, and has not been confirmed yet. New requests are already checked
// against it, but older ones may still be in flight, or the volume's manifest has not been synced.
type PendingGrant struct {
	Who   string `json:"who"`
	Grant *Grant `json:"grant,omitempty" doc:"What the grant is becoming. Absent for a deny."`
}

// DenyOptions changes what a deny may do.
type DenyOptions struct {
	// Widen confirms a deny after which a less specific grant gives the same clients more rights than they had.
	Widen bool
	// MustExist makes it an error if there is no such grant, which for a person is most likely a typing mistake.
	// Without MustExist, a deny can be repeated, and the deny of a node, which is how the CSI driver unpublishes a
	// volume, does not need Widen.
	MustExist bool
}

// WidenField is the [Error.Field] of the refusal of a deny that needs [DenyOptions.Widen].
const WidenField = "widen"

// nfsSecret matches the path that a node is told to mount: the volume's ID, a plus sign and a secret.
var nfsSecret = regexp.MustCompile(`(/[0-9a-f]{24})\+[0-9A-Za-z]+`)

// WithoutNFSSecrets returns text with the secret removed from each node's NFS path in it. What remains of such a path
// is /ID.
func WithoutNFSSecrets(text string) string { return nfsSecret.ReplaceAllString(text, "$1") }

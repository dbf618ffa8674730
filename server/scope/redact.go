package scope

import (
	"regexp"
	"strings"

	"stowage.dev/stowage/api"
)

var (
	// resticOutput matches the messages of restic, which name the repository. An event may have lost its end.
	resticOutput = regexp.MustCompile(`restic (?:\S+ )?said "(?:[^"\\]|\\.)*"?`)
	// nodeGrant matches the subject of a grant to a node. It leaves out one in quotes, which the caller has typed.
	nodeGrant = regexp.MustCompile(`(?:^| )` + api.NodePrefix + `[a-z0-9][^\s,;)]*`)
)

// OtherNode stands for a node whose name the caller may not know.
const OtherNode = "a node outside this token's scope"

// Redact removes from an error, an event or a problem what a scoped caller may not know: where a backup target keeps
// its repository, and the names of other scopes' nodes. The caller's own nodes get the names that it knows.
func (s Scope) Redact(message string) string {
	if !s.IsSet() {
		return message
	}
	message = resticOutput.ReplaceAllLiteralString(message, "restic failed, and an administrator can see why")
	return nodeGrant.ReplaceAllStringFunc(message, func(match string) string {
		stored := strings.Trim(match, " .:")
		who, isShown := s.ShownWho(stored)
		if !isShown {
			who = OtherNode
		}
		return strings.Replace(match, stored, who, 1)
	})
}

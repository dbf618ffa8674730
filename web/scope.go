package web

import (
	"slices"

	"stowage.dev/stowage/api"
)

// scopedPaths holds the pages and forms that a scoped token may use. All others refuse it.
//
// Add a path only if all that it reads and changes is confined to the scope in its context: see package scope.
// TestAScopedTokenOnEveryPage must then be told how to prove that.
var scopedPaths = []string{
	"/", "/{$}", "/events", "/clients", "/access", "/jobs", "/jobs/{job}/cancel", "/nodes", "/nodes/{node}/remove",
	"/volumes", "/volumes/{volume}", "/new/volume", "/new/clone",
	"/volumes/{volume}/resize", "/volumes/{volume}/edit", "/volumes/{volume}/clear-fault", "/volumes/{volume}/rotate",
	"/volumes/{volume}/allow", "/volumes/{volume}/deny", "/volumes/{volume}/delete",
	"/volumes/{volume}/limits", "/volumes/{volume}/rename",
	"/trash", "/trash/{volume}/undelete", "/trash/{volume}/purge",
	"/snapshots", "/snapshots/{snapshot}", "/volumes/{volume}/snapshot", "/new/snapshots",
	"/snapshots/{snapshot}/hold", "/snapshots/{snapshot}/release", "/snapshots/{snapshot}/restore",
	"/snapshots/{snapshot}/delete",
	"/protection", "/schedules", "/schedules/{schedule}",
	"/backups", "/volumes/{volume}/backup", "/backups/{backup}/restore", "/backups/{backup}/delete",
}

// Offers reports whether to show a link to a page, which is so unless the page refuses the caller's scope.
func (f frame) Offers(path string) bool {
	return !f.Caller.Scope.IsSet() || slices.Contains(scopedPaths, path)
}

// problemOf is [renderer.problemOf] without what the caller's scope may not know.
func (v *visit) problemOf(err error) *api.Error {
	problem := *v.renderer.problemOf(v.Request, err)
	problem.Detail = v.caller.Scope.Redact(problem.Detail)
	return &problem
}

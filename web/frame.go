package web

import (
	"fmt"
	"html/template"
	"net/url"
	"slices"
	"strings"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/auth"
)

// frame is the argument of every template. Data holds what is specific to the page.
type frame struct {
	Title   string
	Section string
	Version string
	Caller  auth.Caller
	Notice  *notice
	Data    any
	Content template.HTML

	url *url.URL // As the browser sees it, with the path of a reverse proxy.
}

// May reports whether to show the controls for an action. A misspelt action fails the page instead of hiding them.
func (f frame) May(action auth.Action) (bool, error) {
	if !action.Known() {
		return false, fmt.Errorf("there is no action %q", action)
	}
	return f.Caller.May(action), nil
}

// With returns the frame for a shared template that takes other data.
func (f frame) With(data any) frame {
	f.Data = data
	return f
}

// Query returns a parameter of the page's address.
func (f frame) Query(key string) string { return f.url.Query().Get(key) }

// Link returns the page's address with one parameter changed. Any change starts from the first page.
func (f frame) Link(key, value string) string {
	query := f.firstPageQuery()
	if query.Del(key); value != "" {
		query.Set(key, value)
	}
	return f.withQuery(query)
}

// column is the heading of a column that sorts a list.
type column struct {
	Label, Link string
	Order       string // The value of aria-sort.
}

// Column returns the heading that sorts by key, or reverses that order.
func (f frame) Column(key, label string) column {
	switch sort := f.Query("sort"); {
	case sort == key || (sort == "" && key == "name"):
		return column{label, f.Link("sort", "-"+key), "ascending"}
	case sort == "-"+key:
		return column{label, f.Link("sort", key), "descending"}
	case key == "used": // The fullest volumes are the ones to look for.
		return column{label, f.Link("sort", "-"+key), "none"}
	default:
		return column{label, f.Link("sort", key), "none"}
	}
}

// section names the entry of the menu that a path belongs to.
func section(path string) string {
	first, _, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	switch {
	case path == "/new/pool" || first == "recover":
		return "pools"
	case slices.Contains(protectionPaths, first) || slices.Contains(protectionPaths, strings.TrimPrefix(path, "/new/")):
		return "protection"
	case first == "nodes" || first == "groups" || first == "access" || path == "/new/group",
		first == "users" || path == "/new/user":
		return "clients"
	case first == "receivers" || path == "/new/receiver":
		return "events"
	case path == "/new/token":
		return "tokens"
	case first == "new" || first == "trash" || first == "snapshots":
		return "volumes"
	default:
		return first
	}
}

func exactTime(t time.Time) string { return t.UTC().Format(time.DateTime) + " UTC" }

func formatRate(bytesPerSecond float64) string { return api.FormatSize(int64(bytesPerSecond)) + "/s" }

func percent(part, total int64) string {
	if total <= 0 {
		return "0%"
	}
	return fmt.Sprintf("%.0f%%", min(100, 100*float64(part)/float64(total)))
}

// sentence words a message for a page, and capitalizes its first letter.
func sentence(text string) string {
	text = forPage(text)
	if text == "" || text[0] < 'a' || text[0] > 'z' {
		return text
	}
	return strings.ToUpper(text[:1]) + text[1:]
}

// segment is a part of a bar, in percent of its width.
type segment struct {
	Class, Start, Width string
}

// spaceBar divides a pool's used space into data, snapshots and trash. The snapshots' share is capped, because
// snapshots that share blocks can add up to more than the used space. Like [api.Space.PercentUsed], the bar leaves out
// the blocks that the filesystem sets aside.
func spaceBar(space api.Space) []segment {
	trash := min(space.TrashBytes, space.UsedBytes)
	snapshots := min(space.SnapshotBytes, space.UsedBytes-trash)
	data := space.UsedBytes - trash - snapshots
	share := func(bytes int64) string {
		return fmt.Sprintf("%.2f%%", 100*float64(bytes)/float64(max(space.UsedBytes+space.FreeBytes, 1)))
	}
	return []segment{
		{"data", share(0), share(data)},
		{"snapshots", share(data), share(snapshots)},
		{"trash", share(data + snapshots), share(trash)},
	}
}

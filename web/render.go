package web

import (
	"bytes"
	"fmt"
	"html/template"
	"io/fs"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/auth"
)

const (
	// liveHeader marks the script's refreshes, which must not consume a pending notice.
	liveHeader = "Stowage-Live"
	// jobHeader names the job that the notice on the refreshed page is about.
	jobHeader = "Stowage-Job"
)

// rootedLink matches the start of a link, in a template's source, that begins at the root of the web UI.
var rootedLink = regexp.MustCompile(`\b(href|src|action)="/`)

// parseTemplates parses the embedded templates, and puts prefix before every link that is written from the root, so
// that no page can leave the path of a reverse proxy. A link that is computed must start with {{prefix}} itself.
func parseTemplates(prefix string) *template.Template {
	templates := template.New("").Funcs(template.FuncMap{
		"prefix":   func() string { return prefix },
		"size":     api.FormatSize,
		"traffic":  func(bytes uint64) string { return api.FormatSize(int64(bytes)) },
		"rate":     formatRate,
		"count":    func(n int64) string { return humanize.Comma(n) },
		"ago":      humanize.Time,
		"stamp":    func(t time.Time) string { return t.UTC().Format(time.RFC3339) },
		"exact":    exactTime,
		"percent":  percent,
		"sentence": sentence,
		"lines":    func(lines []string) string { return strings.Join(lines, "\n") },
		"claim":    api.Volume.Claim,
		"spaceBar": spaceBar,
	})
	names, _ := fs.Glob(files, "templates/*.html") // Neither this nor ReadFile can fail on embedded files.
	for _, name := range names {
		source, _ := files.ReadFile(name)
		template.Must(templates.New(name).Parse(rootedLink.ReplaceAllString(string(source), `$1="{{prefix}}/`)))
	}
	return templates
}

// frame is the argument of every template. Data holds what is specific to the page.
type frame struct {
	Title   string
	Section string
	Version string
	Caller  auth.Caller
	Notice  *notice
	Data    any
	Content template.HTML

	url   *url.URL // As the browser sees it, with the path of a reverse proxy.
	visit *visit
}

// May reports whether to show the controls for an action. A misspelt action fails the page instead of hiding them.
func (f frame) May(action auth.Action) (bool, error) {
	if !action.Known() {
		return false, fmt.Errorf("there is no action %q", action)
	}
	return f.Caller.May(action), nil
}

// CanRestore reports whether to offer the restore of a snapshot.
func (f frame) CanRestore(snapshotID string) bool {
	return f.visit.site.config.Storage.Snapshots.CheckRestore(f.visit.ctx, snapshotID) == nil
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

func (v *visit) render(name, title string, data any) { v.renderAs(http.StatusOK, name, title, data) }

// renderAs renders in memory first, so that a template error does not leave half a page.
func (v *visit) renderAs(status int, name, title string, data any) {
	f := frame{
		Title: title, Section: section(v.URL.Path), Version: v.site.config.Version, Caller: v.caller, Data: data,
		url: &url.URL{Path: v.site.config.ExternalURL.prefix + v.URL.Path, RawQuery: v.URL.RawQuery},
	}
	f.Notice, f.visit = v.pendingNotice(), v
	var content, document bytes.Buffer
	err := v.site.templates().ExecuteTemplate(&content, name, f)
	if err == nil {
		f.Content = template.HTML(content.String()) // Escaped by the template above.
		err = v.site.templates().ExecuteTemplate(&document, "frame", f)
	}
	if err != nil {
		http.Error(v.w, v.site.problemOf(v.Request, err).Detail, http.StatusInternalServerError)
		return
	}
	v.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	v.w.WriteHeader(status)
	_, _ = document.WriteTo(v.w)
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
// snapshots that share blocks can add up to more than the used space.
func spaceBar(space api.Space) []segment {
	trash := min(space.TrashBytes, space.UsedBytes)
	snapshots := min(space.SnapshotBytes, space.UsedBytes-trash)
	data := space.UsedBytes - trash - snapshots
	share := func(bytes int64) string {
		return fmt.Sprintf("%.2f%%", 100*float64(bytes)/float64(max(space.TotalBytes, 1)))
	}
	return []segment{
		{"data", share(0), share(data)},
		{"snapshots", share(data), share(snapshots)},
		{"trash", share(data + snapshots), share(trash)},
	}
}

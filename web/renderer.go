package web

import (
	"bytes"
	"context"
	"errors"
	"html/template"
	"io/fs"
	"log/slog"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/auth"
	"stowage.dev/stowage/server/jobs"
)

// renderer writes the pages, redirects and errors of all handlers.
type renderer struct {
	templates func() *template.Template // Parses them on first use.
	prefix    string                    // See [ExternalURL.Prefix].
	version   string
	logger    *slog.Logger
	jobs      *jobs.Runner // For a notice about a job that is under way.
}

func newRenderer(config Config) *renderer {
	prefix := config.ExternalURL.prefix
	return &renderer{
		templates: sync.OnceValue(func() *template.Template { return parseTemplates(prefix) }),
		prefix:    prefix, version: config.Version, logger: config.Logger, jobs: config.Storage.Jobs,
	}
}

// visit is one request from a signed-in user.
type visit struct {
	*http.Request
	ctx      context.Context // Carries the token's name and scope.
	w        http.ResponseWriter
	renderer *renderer
	caller   auth.Caller
	session  *session
	// download, if a page sets it, writes the reply after the page has given up its memory and its time limit.
	download func() error
}

func (v *visit) render(name, title string, data any) { v.renderAs(http.StatusOK, name, title, data) }

// renderAs renders in memory first, so that a template error does not leave half a page.
func (v *visit) renderAs(status int, name, title string, data any) {
	f := frame{
		Title: title, Section: section(v.URL.Path), Version: v.renderer.version, Caller: v.caller, Data: data,
		url: &url.URL{Path: v.renderer.prefix + v.URL.Path, RawQuery: v.URL.RawQuery},
	}
	f.Notice = v.pendingNotice()
	var content, document bytes.Buffer
	err := v.renderer.templates().ExecuteTemplate(&content, name, f)
	if err == nil {
		f.Content = template.HTML(content.String()) // Escaped by the template above.
		err = v.renderer.templates().ExecuteTemplate(&document, "frame", f)
	}
	if err != nil {
		http.Error(v.w, v.renderer.problemOf(v.Request, err).Detail, http.StatusInternalServerError)
		return
	}
	v.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	v.w.WriteHeader(status)
	_, _ = document.WriteTo(v.w)
}

// show renders a page, unless getting its data has failed.
func show[Data any](v *visit, name, title string, data Data, err error) error {
	if err == nil {
		v.render(name, title, data)
	}
	return err
}

// redirect sends the browser to path, which is relative to the root of the web UI.
func (rr *renderer) redirect(w http.ResponseWriter, r *http.Request, path string) {
	http.Redirect(w, r, rr.prefix+path, http.StatusSeeOther)
}

// problemOf returns the error to show to the user. The text of an unexpected error goes only to the log.
func (rr *renderer) problemOf(r *http.Request, err error) *api.Error {
	if problem, ok := errors.AsType[*api.Error](err); ok {
		return problem
	}
	if r.Context().Err() == nil {
		rr.logger.Error("a page failed", "route", r.Pattern, "error", err)
	}
	return api.Errorf(api.CodeInternal, "the appliance failed on this page; its log has the details")
}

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

// Package web is the appliance's web UI. It uses html/template and embedded assets, and loads nothing from other hosts.
//
// Each page is rendered on the server, charts included, and every change is a plain form. The one
// script refreshes the parts of a page that are marked live, and runs the copy buttons.
//
// Each feature has a handler type, which lists its routes and holds only the services that it calls: see routes.go.
// The handlers share the [authenticator], which admits a request, the [renderer] and the [form].
package web

import (
	"context"
	"embed"
	"log/slog"
	"net/http"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/server/auth"
	"stowage.dev/stowage/server/backup"
	"stowage.dev/stowage/server/notify"
	"stowage.dev/stowage/server/replicate"
	"stowage.dev/stowage/server/schedule"
	"stowage.dev/stowage/server/storage"
	"stowage.dev/stowage/server/transfer"
)

//go:embed assets templates
var files embed.FS

const (
	maxFormBytes = 256 << 10
	callTimeout  = time.Minute
	rowsPerPage  = 50

	contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; " +
		"connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)

// Config holds what the pages show and change.
type Config struct {
	Storage     *storage.Storage
	Notify      *notify.Service
	Schedules   *schedule.Service
	Backups     *backup.Service
	Replication *replicate.Service
	Transfers   *transfer.Service
	Tokens      *auth.Tokens
	Access      *access.Table
	Logger      *slog.Logger
	Version     string
	ApplianceID string

	ExternalURL ExternalURL
	Failover    func() *api.Failover // Nil, or returns nil, without --standby.
}

// UI is the web UI's [http.Handler].
type UI struct {
	handler http.Handler
	history *history
	access  *access.Table

	sampledAt time.Time // Used only by Sample.
}

// New returns the web UI. Call Sample to feed its charts.
func New(config Config) *UI {
	ui := &UI{history: newHistory(), access: config.Access, sampledAt: time.Now()}
	a := &authenticator{
		tokens: config.Tokens, sessions: newSessions(config.ApplianceID, time.Now), memory: newMemory(),
		externalURL: config.ExternalURL, renderer: newRenderer(config),
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /assets/{file}", func(w http.ResponseWriter, r *http.Request) {
		http.ServeFileFS(w, r, files, "assets/"+r.PathValue("file"))
	})
	mux.HandleFunc("GET /sign-in", a.showSignIn)
	mux.Handle("POST /sign-in", http.MaxBytesHandler(http.HandlerFunc(a.signIn), maxSignInBytes))
	mux.HandleFunc("POST /sign-out", a.signOut)
	all := allRoutes(config, ui.history)
	for _, p := range all.pages {
		mux.Handle("GET "+p.path, a.guard(p.path, p.needs, p.show))
	}
	for _, c := range all.changes {
		mux.Handle("GET "+c.path, a.guard(c.path, c.needs, c.show))
		mux.Handle("POST "+c.path, a.guard(c.path, c.needs, c.submit))
	}
	mux.Handle("/", a.guard("/", auth.Read, func(*visit) error {
		return api.Errorf(api.CodeNotFound, "there is no such page; start again from the overview")
	}))
	ui.handler = config.ExternalURL.crossOriginProtection().Handler(http.MaxBytesHandler(mux, maxFormBytes))
	return ui
}

func (ui *UI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", contentSecurityPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("Cache-Control", "no-store")
	ui.handler.ServeHTTP(w, r)
}

// Sample feeds the charts. Call it once in each [SampleEvery].
func (ui *UI) Sample(context.Context) {
	now := time.Now()
	ui.history.read(ui.access.Volumes(), now.Sub(ui.sampledAt))
	ui.sampledAt = now
}

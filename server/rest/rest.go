// Package rest serves the REST API. It checks each call's token and role, bounds its size, time and memory, and passes
// it to the package that owns the object.
package rest

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"runtime/debug"
	"sync"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humagin"
	"github.com/gin-gonic/gin"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/auth"
	"stowage.dev/stowage/server/backup"
	"stowage.dev/stowage/server/notify"
	"stowage.dev/stowage/server/replicate"
	"stowage.dev/stowage/server/schedule"
	"stowage.dev/stowage/server/storage"
	"stowage.dev/stowage/server/transfer"
)

// Config holds what the routes call.
type Config struct {
	Storage     *storage.Storage
	Notify      *notify.Service
	Schedules   *schedule.Service
	Backups     *backup.Service
	Transfers   *transfer.Service
	Tokens      *auth.Tokens
	Logger      *slog.Logger
	Replication *replicate.Service
	// Info describes the appliance. The fields that describe the caller are filled in here.
	Info func() api.Info
	// Checkup runs the checks of `stowage doctor`.
	Checkup func(context.Context) (api.Checkup, error)
	// Accepting says why all calls are refused at present, or returns nil.
	Accepting func() error
	// Ready says why the appliance cannot carry out changes at present, or returns nil. It backs /readyz.
	Ready func() error
	// Metrics serves /metrics to callers that have shown a token.
	Metrics http.Handler
	// PathPrefix is the path that a reverse proxy strips from each request, or "".
	PathPrefix string
}

// Paths are the [http.ServeMux] patterns that the API serves. The web UI has all others.
var Paths = []string{"/api/", "/healthz", "/readyz", "/metrics", "/openapi.json"}

const bearerScheme = "token"

// gin and huma can be configured only through globals.
func init() {
	gin.SetMode(gin.ReleaseMode)
	huma.NewError = fromHuma
}

type handler struct {
	Config
	api    huma.API
	memory memory
}

// New returns the handler of [Paths].
func New(config Config) http.Handler {
	router := gin.New()
	router.RedirectTrailingSlash = false
	router.HandleMethodNotAllowed = true
	e := &handler{Config: config, memory: newMemory()}
	e.api = humagin.New(router, describe(huma.Format{Marshal: e.memory.writeReply, Unmarshal: json.Unmarshal}))
	if config.PathPrefix != "" {
		e.api.OpenAPI().Servers = []*huma.Server{{URL: config.PathPrefix}}
	}
	router.Use(gin.CustomRecoveryWithWriter(nil, e.recovered), func(c *gin.Context) {
		c.Header("Cache-Control", "no-store")
		c.Header("X-Content-Type-Options", "nosniff")
	})
	// The code is never not_found, or a client would mistake a missing route for a missing volume.
	router.NoRoute(func(c *gin.Context) { noRoute(c, http.StatusNotFound) })
	router.NoMethod(func(c *gin.Context) { noRoute(c, http.StatusMethodNotAllowed) })

	e.volumeRoutes()
	e.moveRoutes()
	e.transferRoutes()
	e.snapshotRoutes()
	e.jobRoutes()
	e.receiverRoutes()
	e.scheduleRoutes()
	e.backupRoutes()
	e.replicationRoutes()
	e.poolRoutes()
	e.nodeRoutes()
	e.groupRoutes()
	e.userRoutes()
	e.applianceRoutes()

	probes := []string{http.MethodGet, http.MethodHead}
	router.Match(probes, "/healthz", func(c *gin.Context) { c.String(http.StatusOK, "ok\n") })
	router.Match(probes, "/readyz", e.readyz)
	router.GET("/metrics", e.metrics)
	document := sync.OnceValues(func() ([]byte, error) { return json.Marshal(e.api.OpenAPI()) })
	router.GET("/openapi.json", func(c *gin.Context) {
		if data, err := document(); err != nil {
			writeProblem(c, e.toProblem(c.Request.Context(), err))
		} else {
			c.Data(http.StatusOK, "application/json", data)
		}
	})
	return router
}

// describe configures huma. It leaves out huma's documentation pages, which load scripts from other hosts.
func describe(format huma.Format) huma.Config {
	return huma.Config{
		OpenAPI: &huma.OpenAPI{
			OpenAPI: "3.1.0",
			Info: &huma.Info{Title: "Stowage", Version: "1",
				Description: "Block and file volumes over iSCSI, NFS and SMB."},
			Components: &huma.Components{
				SecuritySchemes: map[string]*huma.SecurityScheme{bearerScheme: {Type: "http", Scheme: "bearer"}},
			},
			Security: []map[string][]string{{bearerScheme: {}}},
		},
		Formats:                      map[string]huma.Format{"application/json": format, "json": format},
		RejectUnknownQueryParameters: true,
	}
}

func (e *handler) readyz(c *gin.Context) {
	if passes(c, e.Ready) {
		c.String(http.StatusOK, "ok\n")
	}
}

// passes reports whether check succeeds, and answers the call with "unavailable" if not.
func passes(c *gin.Context, check func() error) bool {
	err := check()
	if err != nil {
		writeProblem(c, problem{*api.Errorf(api.CodeUnavailable, "%v", err)})
	}
	return err == nil
}

func (e *handler) metrics(c *gin.Context) {
	if who, admitted := e.admit(c, auth.ReadMetrics, true); admitted {
		e.Metrics.ServeHTTP(c.Writer, c.Request.WithContext(who.Context(c.Request.Context())))
	}
}

func noRoute(c *gin.Context, status int) {
	refusal := api.Errorf(api.CodeInvalid, "the API has no route %.16s %.200q; see /openapi.json", c.Request.Method,
		c.Request.URL.Path)
	refusal.Status, refusal.Title = status, http.StatusText(status)
	writeProblem(c, problem{*refusal})
}

func (e *handler) recovered(c *gin.Context, cause any) {
	e.Logger.ErrorContext(c.Request.Context(), "a call panicked", "route", c.FullPath(), "cause", cause,
		"stack", string(debug.Stack()))
	writeProblem(c, problem{*api.Errorf(api.CodeInternal,
		"the appliance failed on this call; its log has the details")})
}

package rest

import (
	"context"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humagin"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/scope"
)

// sendDownload has no time limit as long as the client reads. The HTTP status has been sent by the time that a long
// download fails, so a trailer says how it ended. A client that has not asked for trailers gets a broken reply instead.
func (e *handler) sendDownload(call huma.Context, write func(context.Context, io.Writer) error) {
	c := humagin.Unwrap(call)
	ctx := peerOf(call.Context()).Context(c.Request.Context())
	AllowLongReply(c.Writer)
	c.Header("Content-Type", "application/octet-stream")
	c.Header("Trailer", api.OutcomeTrailer)
	switch err := write(ctx, c.Writer); {
	case err == nil:
		_ = http.NewResponseController(c.Writer).SetWriteDeadline(time.Now().Add(transferStallTimeout))
		c.Writer.Flush() // An empty file needs its headers sent too.
		c.Header(api.OutcomeTrailer, api.OutcomeComplete)
	case !c.Writer.Written():
		c.Header("Content-Type", "")
		c.Header("Trailer", "")
		writeProblem(c, e.toProblem(ctx, err))
	case strings.Contains(c.GetHeader("TE"), "trailers"):
		c.Header(api.OutcomeTrailer, strings.Join(strings.Fields(scope.Of(ctx).Redact(err.Error())), " "))
	default:
		BreakReply(c.Writer)
	}
}

// BreakReply keeps a reply that has begun from ending properly, so that its client knows it to be incomplete.
func BreakReply(w http.ResponseWriter) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now()) // It fails only on a closed connection.
}

// AllowLongReply lifts the time limit of a whole reply. Each part of it gets transferStallTimeout.
func AllowLongReply(w http.ResponseWriter) {
	for {
		switch inner := w.(type) {
		case *deadlineWriter:
			inner.end, inner.stall = inner.end.AddDate(1, 0, 0), transferStallTimeout
			return
		case interface{ Unwrap() http.ResponseWriter }:
			w = inner.Unwrap()
		default:
			return
		}
	}
}

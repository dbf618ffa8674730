package rest

import (
	"context"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humagin"
	"github.com/gin-gonic/gin"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/auth"
)

// route describes one operation.
type route struct {
	id      string // The name of its method in api/client.
	pattern string // "METHOD /path", under api.Prefix.
	action  auth.Action
	summary string
	status  int  // Of a success, if not 200 or 204.
	binary  bool // The body is not JSON. The handler bounds it, and reserves its memory.
}

// peer is the caller of a request, and its address.
type peer struct {
	auth.Caller
	address netip.Addr
}

type peerKey struct{}

func peerOf(ctx context.Context) peer {
	who, _ := ctx.Value(peerKey{}).(peer)
	return who
}

type none struct{}

// body is a request or a reply that is JSON and nothing else.
type body[T any] struct{ Body T }

// register registers a route whose reply has a body.
func register[In, Out any](e *handler, r route, handle func(context.Context, *In) (Out, error)) {
	huma.Register(e.api, e.operation(r), replying(e, handle))
}

// replying adapts a handler to huma. For a list, it first reserves the memory of a page.
func replying[In, Out any](
	e *handler, handle func(context.Context, *In) (Out, error),
) func(context.Context, *In) (*body[Out], error) {
	return func(ctx context.Context, in *In) (*body[Out], error) {
		if list, isList := any(in).(paged); isList {
			if err := e.memory.admitList(ctx, list); err != nil {
				return nil, e.toProblem(ctx, err)
			}
		}
		out, err := handle(ctx, in)
		if err != nil {
			return nil, e.toProblem(ctx, err)
		}
		return &body[Out]{out}, nil
	}
}

// registerNoContent registers a route whose reply has no body.
func registerNoContent[In any](e *handler, r route, handle func(context.Context, *In) error) {
	huma.Register(e.api, e.operation(r), func(ctx context.Context, in *In) (*none, error) {
		if err := handle(ctx, in); err != nil {
			return nil, e.toProblem(ctx, err)
		}
		return &none{}, nil
	})
}

func (e *handler) operation(r route) huma.Operation {
	method, path, _ := strings.Cut(r.pattern, " ")
	description := "Needs the role " + r.action.Roles() + "."
	if !slices.Contains(scopedRoutes, r.id) {
		description += " Refuses a scoped token."
	}
	return huma.Operation{
		OperationID: r.id, Method: method, Path: api.Prefix + path, DefaultStatus: r.status,
		Summary: r.summary, Description: description,
		Tags:         []string{strings.Split(path, "/")[1]},
		MaxBodyBytes: maxBodyBytes, BodyReadTimeout: readTimeout,
		Middlewares: huma.Middlewares{e.guard(r)},
	}
}

// guard authorizes a call before its body is read, so that an unauthorized caller costs no memory.
func (e *handler) guard(r route) func(huma.Context, func(huma.Context)) {
	return func(call huma.Context, next func(huma.Context)) {
		who, admitted := e.admit(humagin.Unwrap(call), r.action, slices.Contains(scopedRoutes, r.id))
		if !admitted || !passes(humagin.Unwrap(call), e.Accepting) {
			return
		}
		ctx, cancel := context.WithTimeout(call.Context(), callTimeout)
		defer cancel()
		start, held := time.Now(), &reservations{}
		defer held.release()
		ctx = context.WithValue(ctx, reservationsKey{}, held)
		if !r.binary {
			if err := e.memory.admitBody(ctx, humagin.Unwrap(call).Request); err != nil {
				writeProblem(humagin.Unwrap(call), e.toProblem(ctx, err))
				return
			}
		}
		next(huma.WithContext(call, who.Context(context.WithValue(ctx, peerKey{}, who))))
		e.Logger.DebugContext(ctx, "call", "route", r.id, "status", call.Status(), "token", who.Name,
			"from", who.address, "took", time.Since(start))
	}
}

// admit checks the call's token, role and scope. If a check fails, it sends the error and returns false.
func (e *handler) admit(c *gin.Context, action auth.Action, appliesScope bool) (peer, bool) {
	who := peer{address: peerAddress(c.Request.RemoteAddr)}
	var err error
	if who.Caller, err = e.Tokens.Authenticate(c.Request.Context(), bearer(c.Request), who.address); err == nil {
		err = who.Admit(action, appliesScope)
	}
	if err != nil {
		writeProblem(c, e.toProblem(c.Request.Context(), err))
	}
	return who, err == nil
}

// peerAddress parses a connection's remote address. Headers such as X-Forwarded-For are never trusted, because a node's
// grants follow this address.
func peerAddress(remote string) netip.Addr {
	address, _ := netip.ParseAddrPort(remote)
	return address.Addr().Unmap().WithZone("")
}

func bearer(request *http.Request) string {
	if scheme, secret, _ := strings.Cut(request.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return secret
	}
	return ""
}

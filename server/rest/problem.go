package rest

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/gin-gonic/gin"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/scope"
)

const (
	problemType    = "application/problem+json"
	maxFaultsShown = 5
)

// fault is an alias, so that the embedded field below does not collide with the method Error.
type fault = api.Error

// problem adapts an [api.Error] to [huma.StatusError].
type problem struct{ fault }

func (p problem) Error() string           { return p.Detail }
func (p problem) GetStatus() int          { return p.Status }
func (problem) ContentType(string) string { return problemType }

// toProblem converts any error into the API's error, and logs internal ones.
func (e *handler) toProblem(ctx context.Context, err error) problem {
	known, ok := errors.AsType[*api.Error](err)
	switch {
	case ok:
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		known = api.Errorf(api.CodeUnavailable, "the call was cut short (%v); it is safe to repeat", err)
	default:
		known = api.Errorf(api.CodeInternal, "%v", err)
	}
	if known.Code == api.CodeInternal {
		e.Logger.ErrorContext(ctx, "a call failed", "error", known.Detail)
	}
	shown := problem{*known}
	shown.Detail = scope.Of(ctx).Redact(shown.Detail)
	return shown
}

func writeProblem(c *gin.Context, p problem) {
	switch p.Code {
	case api.CodeUnauthenticated:
		c.Header("WWW-Authenticate", `Bearer realm="Stowage"`)
	case api.CodeRateLimited:
		c.Header("Retry-After", "1")
	default:
	}
	c.Header("Content-Type", problemType)
	c.AbortWithStatusJSON(p.Status, p)
}

// fromHuma converts the errors that huma raises before a handler runs. It echoes no value from the request, since one
// may be huge or secret.
func fromHuma(status int, message string, causes ...error) huma.StatusError {
	if status == http.StatusRequestEntityTooLarge {
		return problem{*api.Errorf(api.CodeTooLarge, "the request's body is over %s", api.FormatSize(maxBodyBytes))}
	}
	refusal := api.Errorf(api.CodeInvalid, "%s", message)
	refusal.Status, refusal.Title = status, http.StatusText(status)
	var faults []string
	for _, cause := range causes[:min(len(causes), maxFaultsShown)] {
		detail, ok := errors.AsType[*huma.ErrorDetail](cause)
		if !ok {
			continue
		}
		faults = append(faults, describeFault(detail))
		if _, field, nested := strings.Cut(detail.Location, "."); nested && refusal.Field == "" {
			refusal.Field = fmt.Sprintf("%.100s", field)
		}
	}
	if len(faults) > 0 {
		refusal.Detail = strings.Join(faults, "; ")
	}
	if status == http.StatusUnsupportedMediaType {
		refusal.Detail = "the request's body must be JSON; send it with `Content-Type: application/json`"
	}
	return problem{*refusal}
}

// plainWords rewords the messages of huma's validator, each of which follows the name of a field.
var plainWords = strings.NewReplacer(
	"expected value to be one of", "must be one of", `"`, "",
	"expected length <=", "is too long; the limit of characters is",
	"expected array length <=", "has too many items; the limit is",
	"expected number <=", "must be at most", "expected number >=", "must be at least",
	"expected required property", "needs the field", " to be present", "",
	"unexpected property", "is not a known field", "unknown query parameter", "is not a known parameter",
	"required query parameter is missing", "is missing",
	"invalid integer", "must be a whole number", "expected integer", "must be a whole number",
	"invalid boolean", "must be true or false", "expected boolean", "must be true or false",
	"expected number", "must be a number", "expected string", "must be a string",
	"expected array", "must be an array", "expected object", "must be an object",
)

func describeFault(detail *huma.ErrorDetail) string {
	name := "the request's " + detail.Location
	if _, field, nested := strings.Cut(detail.Location, "."); nested {
		name = field
	}
	if plain := plainWords.Replace(detail.Message); plain != detail.Message {
		return fmt.Sprintf("%.100s %.200s", name, plain)
	}
	return fmt.Sprintf("%.100s is not valid: %.200s", name, detail.Message)
}

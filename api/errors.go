package api

import (
	"errors"
	"fmt"
	"net/http"
)

// Code names a kind of failure. Codes are stable; messages are not.
type Code string

// The error codes.
const (
	CodeInvalid         Code = "invalid_argument"    // The request is invalid in any state.
	CodeUnauthenticated Code = "unauthenticated"     // No token, or an unknown one.
	CodeForbidden       Code = "forbidden"           // The token's role may not do this.
	CodeNotFound        Code = "not_found"           // The volume, snapshot, pool or token does not exist.
	CodeNodeNotFound    Code = "node_not_found"      // The node has not registered.
	CodeAlreadyExists   Code = "already_exists"      // An object with other settings has the name.
	CodeInUse           Code = "in_use"              // A client, a grant or a volume still uses the object.
	CodeBusy            Code = "busy"                // Another operation is running on the object; retry later.
	CodePrecondition    Code = "failed_precondition" // The object's state or kind does not allow this.
	CodeOutOfRange      Code = "out_of_range"        // A size is below the used, source or current size.
	CodeTooLarge        Code = "too_large"           // The request exceeds a documented limit.
	CodeRateLimited     Code = "rate_limited"        // Too many requests; retry later.
	CodeNoSpace         Code = "no_space"            // The pool or the data directory is out of space.
	CodeUnavailable     Code = "unavailable"         // A pool is offline or a fence is pending; retry later.
	CodeInternal        Code = "internal"            // A fault of the appliance or its disks.
)

// HTTPStatus returns the status that goes with c.
func (c Code) HTTPStatus() int {
	switch c {
	case CodeInvalid, CodeOutOfRange:
		return http.StatusUnprocessableEntity
	case CodeUnauthenticated:
		return http.StatusUnauthorized
	case CodeForbidden:
		return http.StatusForbidden
	case CodeNotFound, CodeNodeNotFound:
		return http.StatusNotFound
	case CodeAlreadyExists, CodeInUse, CodeBusy, CodePrecondition:
		return http.StatusConflict
	case CodeTooLarge:
		return http.StatusRequestEntityTooLarge
	case CodeRateLimited:
		return http.StatusTooManyRequests
	case CodeNoSpace:
		return http.StatusInsufficientStorage
	case CodeUnavailable:
		return http.StatusServiceUnavailable
	default:
		return http.StatusInternalServerError
	}
}

// Error is the body of every failed call: an RFC 9457 problem with a stable code.
type Error struct {
	Status int    `json:"status"`
	Title  string `json:"title"`
	Detail string `json:"detail" doc:"A message for people: the object, the cause and what to do."`
	Code   Code   `json:"code" doc:"A stable identifier. Programs should test this, not the detail."`
	Field  string `json:"field,omitempty" doc:"The request field that caused the error, if any."`
}

// Errorf makes an Error with the given code.
func Errorf(code Code, format string, args ...any) *Error {
	status := code.HTTPStatus()
	return &Error{Status: status, Title: http.StatusText(status), Detail: fmt.Sprintf(format, args...), Code: code}
}

func invalid(field, format string, args ...any) *Error {
	return Errorf(CodeInvalid, format, args...).At(field)
}

// At returns a copy of e whose Field is set to the JSON name of the request field that caused the error.
func (e *Error) At(field string) *Error {
	located := *e
	located.Field = field
	return &located
}

func (e *Error) Error() string { return e.Detail }

// CodeOf returns the code of the Error in err's chain, or "" if there is none.
func CodeOf(err error) Code {
	if problem, ok := errors.AsType[*Error](err); ok {
		return problem.Code
	}
	return ""
}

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
	CodeInvalid         Code = "invalid_argument"    // The request is wrong whatever the state.
	CodeUnauthenticated Code = "unauthenticated"     // No token, or an unknown one.
	CodeForbidden       Code = "forbidden"           // The token's role may not do this.
	CodeNotFound        Code = "not_found"           // The volume, snapshot, pool or token does not exist.
	CodeNodeNotFound    Code = "node_not_found"      // The node has not registered.
	CodeAlreadyExists   Code = "already_exists"      // The name is taken by something that differs.
	CodeInUse           Code = "in_use"              // A client, a grant or a volume stands in the way.
	CodeBusy            Code = "busy"                // Other work on the object is under way; repeat later.
	CodePrecondition    Code = "failed_precondition" // The object's state or kind does not allow this.
	CodeOutOfRange      Code = "out_of_range"        // A size is below the use, the source or the present size.
	CodeTooLarge        Code = "too_large"           // The request passes a stated limit.
	CodeRateLimited     Code = "rate_limited"        // Too many requests; repeat later.
	CodeNoSpace         Code = "no_space"            // The pool or the data folder has no room.
	CodeUnavailable     Code = "unavailable"         // A pool is offline, or a fence is not yet confirmed; repeat later.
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
	Detail string `json:"detail" doc:"Names the object, the cause and the way out."`
	Code   Code   `json:"code" doc:"Stable; programs should test this."`
	Field  string `json:"field,omitempty" doc:"The field of the request at fault, if there is one."`
}

// Errorf makes an Error with the given code.
func Errorf(code Code, format string, args ...any) *Error {
	status := code.HTTPStatus()
	return &Error{Status: status, Title: http.StatusText(status), Detail: fmt.Sprintf(format, args...), Code: code}
}

// At returns a copy of e that blames a field of the request, by its JSON name.
func (e *Error) At(field string) *Error {
	blamed := *e
	blamed.Field = field
	return &blamed
}

func (e *Error) Error() string { return e.Detail }

// CodeOf returns the code of the Error in err's chain, or "" if there is none.
func CodeOf(err error) Code {
	if problem, ok := errors.AsType[*Error](err); ok {
		return problem.Code
	}
	return ""
}

package main

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"stowage.dev/stowage/api"
)

// The exit statuses.
const (
	exitFailure = iota + 1
	exitUsage
	exitNotFound
	exitConflict
	exitNoSpace
	exitUnavailable
	exitDenied
)

// exitMeanings is indexed by status. The reference and the man page list it.
var exitMeanings = []string{
	0:               "Success.",
	exitFailure:     "Any other failure, such as a failed check of doctor or a question answered with no.",
	exitUsage:       "The command line is wrong, or one of its values is invalid.",
	exitNotFound:    "The volume, snapshot, grant or other object does not exist.",
	exitConflict:    "The name is taken, the object is in use, or its state or size does not allow the change.",
	exitNoSpace:     "A pool, the data directory or the token's quota has too little space.",
	exitUnavailable: "The appliance does not answer, a pool is offline, or the object is busy. Try again.",
	exitDenied:      "The token is missing, unknown or expired, or its role or scope does not allow the command.",
}

// The codes of failures that no appliance has reported.
const (
	codeUnreachable api.Code = "unreachable"
	codeFailed      api.Code = "failed"
)

// failure is what a failed command prints with -o json, under the key "error".
type failure struct {
	Code       api.Code `json:"code"`
	Detail     string   `json:"detail"`
	Field      string   `json:"field,omitempty"`
	ExitStatus int      `json:"exit_status"`
}

func failureOf(err error) failure {
	f := failure{Code: codeFailed, Detail: err.Error(), ExitStatus: exitFailure}
	if problem, ok := errors.AsType[*api.Error](err); ok {
		f.Code, f.Field = problem.Code, problem.Field
	}
	if _, misused := errors.AsType[usageError](err); misused {
		f.Code = api.CodeInvalid
	}
	switch f.Code {
	case api.CodeInvalid, api.CodeTooLarge:
		f.ExitStatus = exitUsage
	case api.CodeNotFound, api.CodeNodeNotFound:
		f.ExitStatus = exitNotFound
	case api.CodeAlreadyExists, api.CodeInUse, api.CodePrecondition, api.CodeOutOfRange:
		f.ExitStatus = exitConflict
	case api.CodeNoSpace:
		f.ExitStatus = exitNoSpace
	case codeUnreachable, api.CodeUnavailable, api.CodeBusy, api.CodeRateLimited:
		f.ExitStatus = exitUnavailable
	case api.CodeUnauthenticated, api.CodeForbidden:
		f.ExitStatus = exitDenied
	default:
	}
	return f
}

// printedResult is the annotation of a command that has written to standard output.
const printedResult = "printed-result"

// fail reports why a command failed, and returns its exit status. With -o json it prints the error on standard output
// too, unless the command has printed a result there.
func fail(command *cobra.Command, args []string, err error) int {
	f := failureOf(err)
	fmt.Fprintln(command.ErrOrStderr(), "stowage:", safeLines(f.Detail))
	if _, misused := errors.AsType[usageError](err); misused {
		fmt.Fprintf(command.ErrOrStderr(), "See `%s --help`.\n", command.CommandPath())
	}
	if asksForJSON(args) && command.Annotations[printedResult] == "" {
		_ = show(newPrinter(command, formatJSON), map[string]failure{"error": f}, nil) // It has been reported above.
	}
	return f.ExitStatus
}

// asksForJSON reads -o by itself, because the command's own parser stops at the first mistake.
func asksForJSON(args []string) bool {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	format := flags.StringP("output", "o", "", "")
	_ = flags.Parse(args) // What it has read before an error still counts.
	return strings.EqualFold(*format, string(formatJSON))
}

// explainFlag says how to write a flag's value, in place of the words of the parser that refused it.
func explainFlag(err error) error {
	invalid, ok := errors.AsType[*pflag.InvalidValueError](err)
	if !ok {
		return err
	}
	flag, advice := invalid.GetFlag(), invalid.Unwrap().Error()
	switch kind := flag.Value.Type(); {
	case kind == "bool":
		advice = "give true or false, or the flag alone"
	case kind == "duration":
		advice = "write a time with its unit, like 30s, 15m or 2h"
	case strings.HasPrefix(kind, "float") && strings.HasSuffix(invalid.GetValue(), "%"):
		advice = "give a multiple, not a percentage: 2 means twice as much"
	case strings.HasPrefix(kind, "float"):
		advice = "give a number, such as 1 or 1.5"
	case strings.HasPrefix(kind, "int"), strings.HasPrefix(kind, "uint"):
		advice = "give a whole number, without a unit"
	case kind == "stringSlice":
		advice = "separate its items with commas, and leave out quotation marks"
	}
	return fmt.Errorf("--%s %.80q is not valid; %s", flag.Name, invalid.GetValue(), advice)
}

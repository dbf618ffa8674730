package report

import (
	"context"
	"slices"
)

type omittedKey struct{}

// Omitting returns a context under which no event of the given kinds is recorded. It is for routine work that records
// one summary instead, so that it does not push everything else out of the event log.
func Omitting(ctx context.Context, kinds ...string) context.Context {
	return context.WithValue(ctx, omittedKey{}, kinds)
}

func isOmitted(ctx context.Context, kind string) bool {
	kinds, _ := ctx.Value(omittedKey{}).([]string)
	return slices.Contains(kinds, kind)
}

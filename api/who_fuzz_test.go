package api

import (
	"strings"
	"testing"
	"unicode"
)

// FuzzWho checks that the canonical form of a grant's client is one line, and parses to the same client.
func FuzzWho(f *testing.F) {
	for _, typed := range []string{"192.0.2.11", " 192.0.2.0/24", "[::FFFF:192.0.2.11]", "IQN.2026-01.a:b",
		"node:one"} {
		f.Add(typed)
	}
	f.Fuzz(func(t *testing.T, typed string) {
		first, err := ParseWho("who", typed)
		if err != nil {
			return
		}
		again, err := ParseWho("who", first.String())
		if err != nil || again != first || strings.ContainsFunc(first.String(), unicode.IsControl) {
			t.Fatalf("%q is kept as %q, which reads as %v, %v", typed, first, again, err)
		}
	})
}

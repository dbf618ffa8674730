// Package released holds a surface that users depend on to all that was ever released of it.
package released

import (
	"os"
	"slices"
	"strings"
	"testing"
)

// Updating reports whether tests should write the files that they otherwise compare with.
func Updating() bool { return os.Getenv("STOWAGE_TEST_UPDATE") == "1" }

// Check fails if the file at path has a line that facts lacks, or facts has one that the file lacks.
// When [Updating], it adds the new ones to the file. It never takes one away.
func Check(t testing.TB, path string, facts []string) {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	kept := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
	for _, fact := range kept {
		if !slices.Contains(facts, fact) {
			t.Errorf("this was released, and is gone: %s", fact)
		}
	}
	added := slices.DeleteFunc(slices.Clone(facts), func(fact string) bool { return slices.Contains(kept, fact) })
	switch {
	case len(added) == 0:
	case Updating():
		all := slices.Compact(slices.Sorted(slices.Values(append(kept, added...))))
		if err := os.WriteFile(path, []byte(strings.Join(all, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	default:
		t.Errorf("%s lacks what is new; run this test with STOWAGE_TEST_UPDATE=1 to add it:\n%s", path,
			strings.Join(added, "\n"))
	}
}

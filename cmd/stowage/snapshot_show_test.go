package main

import (
	"strings"
	"testing"

	"stowage.dev/stowage/api"
)

func TestASnapshotShowsTheFilesThatKeptChanging(t *testing.T) {
	s := session{printer: &printer{}}
	s.describeSnapshot(api.Snapshot{UnstableFiles: &api.UnstableFiles{Count: 1, Paths: []string{"two\nlines"}}})
	if text := s.result.String(); !strings.Contains(text, "Kept changing") || !strings.Contains(text, `"two\nlines"`) {
		t.Errorf("got %s", text)
	}
}

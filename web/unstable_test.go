package web

import (
	"strings"
	"testing"

	"stowage.dev/stowage/api"
)

type viewersSnapshots struct{ Data api.Page[api.Snapshot] }

func (viewersSnapshots) May(string) bool { return false }

func TestASnapshotListsTheFilesThatKeptChanging(t *testing.T) {
	files := &api.UnstableFiles{Count: 2, Paths: []string{"<b>.pst"}}
	data := viewersSnapshots{api.Page[api.Snapshot]{Items: []api.Snapshot{{UnstableFiles: files}}}}
	var table strings.Builder
	if err := parseTemplates("").ExecuteTemplate(&table, "snapshot-table", data); err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(table.String(), "kept changing (2)") || !strings.Contains(table.String(), "&lt;b&gt;.pst") {
		t.Errorf("got %s", table.String())
	}
}

// Package helm holds the tests of the chart in stowage/. Package e2e installs it in a real API server.
package helm

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"stowage.dev/stowage/server/csi/class"
	"stowage.dev/stowage/test/released"
)

// schema is the part of JSON Schema that the chart uses to define its keys.
type schema struct {
	Ref                  string            `json:"$ref"`
	Definitions          map[string]schema `json:"definitions"`
	Properties           map[string]schema `json:"properties"`
	AdditionalProperties json.RawMessage   `json:"additionalProperties"`
	Enum                 []string          `json:"enum"`
}

func (s schema) keys(root schema, path string) []string {
	if s.Ref != "" {
		s = root.Definitions[strings.TrimPrefix(s.Ref, "#/definitions/")]
	}
	var keys []string
	for name, property := range s.Properties {
		keys = append(keys, property.keys(root, path+"."+name)...)
	}
	var entry schema
	if json.Unmarshal(s.AdditionalProperties, &entry) == nil {
		keys = append(keys, entry.keys(root, path+".*")...)
	}
	for _, choice := range s.Enum {
		keys = append(keys, path+"="+choice)
	}
	if len(keys) == 0 {
		return []string{path}
	}
	return keys
}

// Users' values files and StorageClasses must keep working. A StorageClass cannot even be edited.
func TestNoReleasedKeyIsLost(t *testing.T) {
	text, err := os.ReadFile("stowage/values.schema.json")
	must(t, err)
	var root schema
	must(t, json.Unmarshal(text, &root))
	present := root.keys(root, "values")
	for _, name := range class.Names() {
		present = append(present, "parameters."+name)
	}
	released.Check(t, "testdata/released.txt", present)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

package fleet

import (
	"strings"
	"testing"

	"stowage.dev/stowage/api"
)

const sample = `appliances:
  nas1:
    server: https://nas1.example.com:8460
    provisionerToken: p
    nodeToken: n
    storageNetwork: 198.51.100.0/24
`

func load(text string, role api.Role) (*Fleet, error) {
	config, err := parseConfig(strings.NewReader(text))
	if err != nil {
		return nil, err
	}
	return New(config, role)
}

func TestConfigIsReadAsEditorsSaveIt(t *testing.T) {
	for _, text := range []string{sample, "\uFEFF" + strings.ReplaceAll(sample, "\n", "\r\n"),
		"---\n" + sample + "---\n"} {
		fleet, err := load(text, api.RoleNode)
		if err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		only, err := fleet.Choose("")
		if err != nil || only.Name != "nas1" || only.StorageNetwork.String() != "198.51.100.0/24" {
			t.Errorf("%q gave %+v, %v", text, only, err)
		}
	}
}

func TestBadConfigNamesItsFault(t *testing.T) {
	for hint, text := range map[string]string{
		"no appliances":        "",
		"line 7":               sample + "    tokn: x\n",
		"nodeToken is missing": strings.Replace(sample, "nodeToken: n", "", 1),
		"not a CIDR":           strings.Replace(sample, "/24", "", 1),
		"not a URL":            strings.Replace(sample, "https://", "", 1),
		"lower-case":           strings.Replace(sample, "  nas1:", "  nas:1:", 1),
		"knows nas1":           sample + "defaultAppliance: nas2\n",
		"more than one YAML":   sample + "---\n---\n" + sample,
		"1 MiB":                sample + strings.Repeat("#", maxConfigBytes),
	} {
		if _, err := load(text, api.RoleNode); err == nil || !strings.Contains(err.Error(), hint) {
			t.Errorf("got %v; want an error with %q", err, hint)
		}
	}
}

func TestNamesOutsideTheRuleAreHashed(t *testing.T) {
	const claim = "pvc-0b7ad1a4-6f0e-4c57-9d0c-3f1f0a6a7c11"
	if got := NameFor(claim); got != claim {
		t.Errorf("%s became %s", claim, got)
	}
	// A repeated call finds its volume by this name, so it must never change.
	if got, want := NameFor("A"), "csi-559aead08264d5795d3909718cdd05abd49572e8"; got != want {
		t.Errorf("A became %s, not %s", got, want)
	}
	for _, name := range []string{strings.Repeat("a", 24), strings.Repeat("x", 128), "../up", "a\nb"} {
		if got := NameFor(name); got == name || NameFor(got) != got {
			t.Errorf("%q became %q", name, got)
		}
	}
}

package api_test

import (
	"strings"
	"testing"

	"stowage.dev/stowage/api"
)

func TestASelectorMatchesWhenAllOfItsRequirementsHold(t *testing.T) {
	labels := map[string]string{"env": "prod", "tier": "db", "note": "", "sum": "a=b"}
	for typed, want := range map[string]bool{
		"env=prod": true, "env==prod": true, "\uFEFF env = prod \r\n": true, "env=Prod": false, "env=": false,
		"env=prod,tier=db": true, "env=prod,tier=web": false, "note=": true, "absent=": false, "sum=a=b": true,
		"env!=prod": false, "env!=test": true, "absent!=x": true,
		"env": true, "absent": false, "!env": false, "!absent": true,
	} {
		if selector, err := api.ParseSelector("selector", typed); err != nil || selector.Matches(labels) != want {
			t.Errorf("%q: want %v, and got the opposite or %v", typed, want, err)
		}
	}
	if (api.Selector{}).Matches(labels) {
		t.Error("the zero selector matches")
	}
}

func TestABadSelectorIsRefusedWithAnExample(t *testing.T) {
	for _, typed := range []string{"", " ", "=x", "a=b,", "env:prod", "env in (a,b)", "!a=b", "a=b\nc=d", "a===b"} {
		if _, err := api.ParseSelector("selector", typed); err == nil || !strings.Contains(err.Error(), "env=prod") {
			t.Errorf("%q: %v", typed, err)
		}
	}
}

func FuzzParseSelector(f *testing.F) {
	f.Add("env = prod,!a,b!=c,d")
	f.Fuzz(func(t *testing.T, typed string) {
		first, err := api.ParseSelector("selector", typed)
		if err != nil {
			return
		}
		second, err := api.ParseSelector("selector", first.String())
		if err != nil || second.String() != first.String() {
			t.Errorf("%q became %q, and then %q: %v", typed, first, second, err)
		}
	})
}

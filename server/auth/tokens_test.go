package auth

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/events"
	"stowage.dev/stowage/store/inventory"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// openTokens returns tokens whose clock stands still.
func openTokens(t *testing.T, dir string) *Tokens {
	db := must(inventory.Open(filepath.Join(dir, inventory.FileName)))
	log := must(events.New(db, slog.New(slog.DiscardHandler)))
	t.Cleanup(func() { log.Close(); db.Close() })
	tokens, now := must(OpenTokens(db, log)), time.Now()
	tokens.now = func() time.Time { return now }
	return tokens
}

// verdict returns the role of a secret, or the code of its refusal.
func verdict(t *testing.T, tokens *Tokens, secret string) string {
	caller, err := tokens.Authenticate(t.Context(), secret, netip.IPv6Loopback())
	return string(caller.Role) + string(api.CodeOf(err))
}

func expectVerdicts(t *testing.T, tokens *Tokens, want map[string]string) {
	t.Helper()
	for secret, want := range want {
		if got := verdict(t, tokens, secret); got != want {
			t.Errorf("%q is %s, want %s", secret, got, want)
		}
	}
}

func TestATokenIsKeptAsAHashUntilItIsRevoked(t *testing.T) {
	dir := t.TempDir()
	secret := must(openTokens(t, dir).CreateToken(t.Context(), api.CreateToken{Name: "CI", Role: "Viewer"})).Secret
	for _, path := range must(filepath.Glob(dir + "/*")) {
		if bytes.Contains(must(os.ReadFile(path)), []byte(strings.TrimPrefix(secret, secretPrefix))) {
			t.Errorf("%s holds the secret", path)
		}
	}
	tokens := openTokens(t, dir)
	expectVerdicts(t, tokens, map[string]string{secret: "viewer", secret + "\r\n": "viewer",
		secret[1:]: "unauthenticated", "": "unauthenticated"})
	if err := tokens.RevokeToken(t.Context(), "ci"); err != nil {
		t.Fatal(err)
	}
	expectVerdicts(t, tokens, map[string]string{secret: "unauthenticated"})
	expectVerdicts(t, openTokens(t, dir), map[string]string{secret: "unauthenticated"})
}

func TestBadTokensAreRefusedAndTheRestAreListed(t *testing.T) {
	tokens := openTokens(t, t.TempDir())
	for _, name := range []string{"c", "a", "b"} {
		must(tokens.CreateToken(t.Context(), api.CreateToken{Name: name, Role: api.RoleNode}))
	}
	for request, want := range map[api.CreateToken]api.Code{
		{Name: "a", Role: api.RoleAdmin}: api.CodeAlreadyExists, {Name: "d", Role: "root"}: api.CodeInvalid,
		{Name: "d"}:                               api.CodeInvalid,
		{Name: "../up", Role: api.RoleNode}:       api.CodeInvalid,
		{Name: "preset-node", Role: api.RoleNode}: api.CodeInvalid,
	} {
		if _, err := tokens.CreateToken(t.Context(), request); api.CodeOf(err) != want {
			t.Errorf("%+v: %v, want %s", request, err, want)
		}
	}
	first := must(tokens.Tokens(t.Context(), api.Paging{Limit: 2}))
	second := must(tokens.Tokens(t.Context(), api.Paging{Limit: 2, Cursor: first.NextCursor}))
	var listed string
	for _, token := range append(first.Items, second.Items...) {
		listed += fmt.Sprintf("%s:%s:%s ", token.Name, token.Role, token.Secret)
	}
	if listed != "a:node: b:node: c:node: " || second.NextCursor != "" {
		t.Errorf("the list is %q, and goes on at %q", listed, second.NextCursor)
	}
}

func TestAFloodSlowsNoOtherToken(t *testing.T) {
	tokens := openTokens(t, t.TempDir())
	busy := must(tokens.CreateToken(t.Context(), api.CreateToken{Name: "busy", Role: api.RoleNode})).Secret
	calm := must(tokens.CreateToken(t.Context(), api.CreateToken{Name: "calm", Role: api.RoleAdmin})).Secret
	for range callBurst {
		expectVerdicts(t, tokens, map[string]string{busy: "node"})
	}
	for range failureBurst {
		expectVerdicts(t, tokens, map[string]string{"wrong": "unauthenticated"})
	}
	expectVerdicts(t, tokens, map[string]string{busy: "rate_limited", "wrong": "rate_limited", calm: "admin"})
	warnings := must(tokens.events.Events(api.EventFilter{Severity: api.SeverityWarning})).Items
	if len(warnings) != 1 {
		t.Errorf("the wrong tokens raised %d events, want 1", len(warnings))
	}
	later := tokens.now().Add(time.Second)
	tokens.now = func() time.Time { return later }
	expectVerdicts(t, tokens, map[string]string{busy: "node"})
}

func TestPresetsFollowTheirFiles(t *testing.T) {
	tokens := openTokens(t, t.TempDir())
	preset := func(files map[string]string) error {
		dir := t.TempDir()
		for name, text := range files {
			must(0, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		}
		return tokens.Preset(t.Context(), dir)
	}
	a, b := strings.Repeat("a", minPresetLength), strings.Repeat("b", minPresetLength)
	must(0, preset(map[string]string{"provisioner": "\uFEFF" + a + "\r\n", "node": b}))
	expectVerdicts(t, tokens, map[string]string{a: "provisioner", b: "node"})
	must(0, preset(map[string]string{"provisioner": b}))
	expectVerdicts(t, tokens, map[string]string{a: "unauthenticated", b: "provisioner"})

	for want, files := range map[string]map[string]string{
		"random characters": {"node": "short"}, "no file named": {"nodes": a},
		"give each its own": {"node": b, "provisioner": b},
	} {
		if err := preset(files); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: %v, want %q", files, err, want)
		}
	}
	must(0, tokens.Preset(t.Context(), ""))
	expectVerdicts(t, tokens, map[string]string{b: "unauthenticated"})
}

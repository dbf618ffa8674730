package auth

import (
	"crypto/x509"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestTheCertificateIsReissuedUnderTheSameCA(t *testing.T) {
	dir, start := t.TempDir(), time.Now()
	last := must(must(OpenAuthority(dir, start)).Certificate([]string{"nas", "192.0.2.1"}, start)).Leaf
	pinned := x509.NewCertPool()
	pinned.AppendCertsFromPEM(must(os.ReadFile(filepath.Join(dir, caPublicFile))))
	for _, step := range []struct {
		why      string
		hosts    []string
		after    time.Duration
		reissued bool
	}{
		{"a restart", []string{"192.0.2.1", "nas", "nas"}, day, false},
		{"a new address", []string{"2001:db8::1", "nas"}, day, true},
		{"a new name", []string{"2001:db8::1", "store"}, day, true},
		{"half its life", []string{"2001:db8::1", "store"}, leafLifetime / 2, false},
		{"its end is near", []string{"2001:db8::1", "store"}, leafLifetime - renewBefore/2, true},
		{"the clock was put back", []string{"2001:db8::1", "store"}, -100 * day, true},
	} {
		now := start.Add(step.after)
		leaf := must(must(OpenAuthority(dir, now)).Certificate(step.hosts, now)).Leaf
		if leaf.Equal(last) == step.reissued {
			t.Errorf("after %s, reissued is %v", step.why, !step.reissued)
		}
		for _, host := range step.hosts {
			if _, err := leaf.Verify(x509.VerifyOptions{Roots: pinned, DNSName: host, CurrentTime: now}); err != nil {
				t.Errorf("after %s: %v", step.why, err)
			}
		}
		last = leaf
	}
}

func TestADamagedCAIsNeverReplacedSilently(t *testing.T) {
	dir := t.TempDir()
	must(0, os.WriteFile(filepath.Join(dir, CAFile), []byte("junk"), 0o600))
	if _, err := OpenAuthority(dir, time.Now()); err == nil || !strings.Contains(err.Error(), "put back a copy") {
		t.Errorf("got %v", err)
	}
}

package web_test

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"html"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/servertest"
	"stowage.dev/stowage/test/await"
	"stowage.dev/stowage/test/need"
	"stowage.dev/stowage/web"
)

// proxyOrigin is a name that the certificate of package httptest is valid for. No connection goes there.
const proxyOrigin = "https://example.com"

// startNginx runs the manual's configuration of nginx in front of appliance, on a Unix socket. It returns a transport
// that sends every request to that socket.
func startNginx(t *testing.T, appliance *servertest.Appliance) *http.Transport {
	need.Program(t, "nginx")
	dir := t.TempDir()
	write := func(name string, data []byte) { must(0, os.WriteFile(filepath.Join(dir, name), data, 0o600)) }

	issuer := httptest.NewTLSServer(nil)
	issuer.Close()
	certificate := issuer.TLS.Certificates[0]
	key := must(x509.MarshalPKCS8PrivateKey(certificate.PrivateKey))
	write("example.org.crt", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]}))
	write("example.org.key", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))

	socket := filepath.Join(dir, "s")
	manual := string(must(os.ReadFile("../docs/web.md")))
	server := regexp.MustCompile("(?s)```nginx\n(.*?)```").FindStringSubmatch(manual)[1]
	for documented, local := range map[string]string{
		"listen 443": "listen unix:" + socket, "/etc/nginx/tls": dir, "http://127.0.0.1:8460": appliance.URL,
	} {
		if !strings.Contains(server, documented) {
			t.Fatalf("the manual's example lacks %q", documented)
		}
		server = strings.ReplaceAll(server, documented, local)
	}
	for _, module := range []string{"client_body", "proxy", "fastcgi", "uwsgi", "scgi"} {
		server += module + "_temp_path temp;\n"
	}
	const config = "daemon off; master_process off; pid pid; events {}\nhttp {\naccess_log off;\n%s}\n"
	write("nginx.conf", fmt.Appendf(nil, config, server))
	nginx := exec.CommandContext(t.Context(), "nginx", "-p", dir, "-c", "nginx.conf", "-e", "stderr")
	nginx.Stderr = t.Output()
	must(0, nginx.Start())
	t.Cleanup(func() { _ = nginx.Wait() })

	transport := issuer.Client().Transport.(*http.Transport).Clone()
	transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}
	await.Until(t, "nginx listens", func() bool {
		connection, err := net.Dial("unix", socket)
		return err == nil && connection.Close() == nil
	})
	return transport
}

func TestBehindNginxEveryLinkStaysUnderThePath(t *testing.T) {
	a := servertest.Start(t, "--external-url", proxyOrigin+"/storage/")
	browser := &http.Client{Transport: startNginx(t, a), Jar: must(cookiejar.New(nil))}
	u := &user{TB: t, server: proxyOrigin, http: browser, header: http.Header{"Origin": {proxyOrigin}}}

	u.post(http.StatusOK, u.get("/storage").find(`action="([^"]+)"`), "token", a.Token).has("Overview")
	for _, name := range []string{"db", "old"} {
		u.submit("/storage/new/volume", "name", name, "type", "block", "size_bytes", "8Mi", "chap", "on",
			"grants", "192.0.2.0/24").has("is ready")
	}
	u.submit("/storage/volumes/db/snapshot", "name", "first")
	u.submit("/storage/volumes/old/delete", "confirm", "old")
	must(a.Client.RegisterNode(t.Context(), "worker", api.RegisterNode{}))

	// nginx answers 404 outside the path, and get fails on that.
	link := regexp.MustCompile(`\b(href|src|action)="([^"#]+)"`)
	seen := map[string]bool{"/storage/": true, "/storage/sign-out": true}
	for queue := []string{"/storage/"}; len(queue) > 0 && len(seen) < 1000; queue = queue[1:] {
		for _, match := range link.FindAllStringSubmatch(u.get(queue[0]).source, -1) {
			if target := html.UnescapeString(match[2]); !seen[target] {
				seen[target], queue = true, append(queue, target)
			}
		}
	}
	if !seen["/storage/assets/page.js"] || !seen["/storage/nodes/worker/remove"] {
		t.Errorf("only these links were found: %v", seen)
	}
	u.get("/storage/openapi.json").has(`"servers":[{"url":"/storage"}]`)
	u.post(http.StatusOK, "/storage/sign-out").has("No token yet?")

	u.header.Set("Authorization", "Bearer "+a.Token)
	u.get("/storage/api/v1/volumes/db").has(`"name":"db"`)
	u.header.Set("Origin", "https://example.net")
	u.post(http.StatusForbidden, "/storage/sign-in", "token", a.Token)
}

func TestTheCookieIsSecureWheneverTheBrowserUsesTLS(t *testing.T) {
	a := servertest.Start(t)
	expect := func(secure bool, path string, header http.Header) {
		t.Helper()
		noRedirect := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
		u := &user{TB: t, server: a.URL, http: &http.Client{CheckRedirect: noRedirect}, header: header}
		cookie := u.post(http.StatusSeeOther, "/sign-in", "token", a.Token).response.Cookies()[0]
		if cookie.Secure != secure || cookie.Path != path {
			t.Errorf("with the headers %v, the cookie has Secure=%v and Path=%s", header, cookie.Secure, cookie.Path)
		}
	}
	expect(false, "/", http.Header{"Origin": {a.URL}})
	expect(true, "/", http.Header{"Origin": {proxyOrigin}, "Sec-Fetch-Site": {"same-origin"}})
	expect(true, "/", http.Header{"X-Forwarded-Proto": {"https"}})
	a.Restart("--external-url", proxyOrigin+"/storage")
	expect(true, "/storage/", http.Header{})
}

func TestExternalURL(t *testing.T) {
	for typed, want := range map[string]string{
		" HTTPS://Example.ORG:443/Storage/a.b//\r\n": "https://example.org/Storage/a.b",
		"http://[2001:db8::1]:8080/":                 "http://[2001:db8::1]:8080",
		"":                                           "",
	} {
		var url web.ExternalURL
		if err := url.Set(typed); err != nil || url.String() != want {
			t.Errorf("%q gave %q, %v; want %q", typed, url.String(), err, want)
		}
	}
	for _, bad := range []string{
		"example.org/storage", "/storage/", "ftp://example.org", "https://", "https://me:secret@example.org",
		"https://example.org/?a", "https://example.org/#a", "https://example.org//a", "https://example.org/a/../b",
		`https://example.org/a"b`, "https://example.org/a;b", "https://example.org/" + strings.Repeat("a", 1024),
	} {
		if err := new(web.ExternalURL).Set(bad); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}

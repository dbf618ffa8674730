package web

import (
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"strings"
)

const maxExternalURLBytes = 1024

var (
	// prefixPattern matches only paths that need no escaping in a link, a Location header or a cookie.
	prefixPattern = regexp.MustCompile(`^(/[\w~-][\w.~-]*)*$`)
	defaultPorts  = map[string]string{"http": ":80", "https": ":443"}
)

// ExternalURL is the URL at which browsers reach the web UI through a reverse proxy. The proxy strips the URL's path
// from each request, and the web UI puts it back into each link and redirect. The zero value means that there is no
// proxy. A pointer to it is a flag's value.
type ExternalURL struct {
	origin string // SCHEME://HOST, as a browser sends it in the Origin header.
	prefix string // The path without its final slash. It is empty at the root.
}

// Set parses a URL such as https://example.org/storage/.
func (e *ExternalURL) Set(text string) error {
	if text = trimPasted(text); text == "" {
		*e = ExternalURL{}
		return nil
	}
	parsed, err := url.Parse(text)
	switch {
	case err != nil || len(text) > maxExternalURLBytes || defaultPorts[parsed.Scheme] == "" || parsed.Hostname() == "":
		return errors.New("give the URL that browsers use, with its scheme, like https://example.org/storage/")
	case parsed.User != nil || strings.ContainsAny(text, "?#"):
		return errors.New("give only a scheme, a host and a path, like https://example.org/storage/")
	}
	prefix := strings.TrimRight(parsed.EscapedPath(), "/")
	if !prefixPattern.MatchString(prefix) {
		return errors.New("use only letters, digits and . _ ~ - between the slashes of the path, like /storage/")
	}
	host := strings.TrimSuffix(strings.ToLower(parsed.Host), defaultPorts[parsed.Scheme])
	*e = ExternalURL{origin: parsed.Scheme + "://" + host, prefix: prefix}
	return nil
}

// String returns the URL without a final slash, or "" for the zero value.
func (e *ExternalURL) String() string { return e.origin + e.prefix }

// Type names the value in --help.
func (*ExternalURL) Type() string { return "URL" }

// Prefix returns the path that the proxy strips, without a final slash.
func (e *ExternalURL) Prefix() string { return e.prefix }

// crossOriginProtection refuses changes that come from other origins. It trusts the external URL's origin by name,
// because a proxy may replace the Host header that the check otherwise compares with.
func (e *ExternalURL) crossOriginProtection() *http.CrossOriginProtection {
	protection := http.NewCrossOriginProtection()
	if e.origin != "" {
		// AddTrustedOrigin fails only for a malformed origin, and [ExternalURL.Set] has validated this one.
		_ = protection.AddTrustedOrigin(e.origin)
	}
	return protection
}

// browserUsesTLS reports whether the browser's own connection is encrypted, though a proxy may have ended TLS. It is
// safe to believe the request's headers here: a client that falsely claims "https" only gets its own cookie marked
// Secure.
func (e *ExternalURL) browserUsesTLS(r *http.Request) bool {
	for _, hint := range []string{e.origin, r.Header.Get("Origin"), r.Header.Get("X-Forwarded-Proto")} {
		if strings.HasPrefix(hint, "https") {
			return true
		}
	}
	return r.TLS != nil
}

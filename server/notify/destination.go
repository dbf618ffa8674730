package notify

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/report"
)

const (
	maxURLBytes     = 4096
	maxCABytes      = 32 << 10
	maxProblemBytes = 400
)

// formatsByHost holds the services whose format need not be named.
var formatsByHost = map[string]api.NotificationFormat{"hooks.slack.com": api.FormatSlack, "ntfy.sh": api.FormatNtfy}

// destination is a receiver's settings, validated and in canonical form.
type destination struct {
	settings
	url   *url.URL
	roots *x509.CertPool // Nil for the system's.
	mailbox
}

// parseDestination validates settings. Its errors never quote the URL.
func parseDestination(typed settings) (to destination, err error) {
	to.settings = typed
	to.URL = strings.TrimSpace(strings.TrimPrefix(typed.URL, "\uFEFF"))
	if to.url, err = parseURL(to.URL); err != nil {
		return to, err
	}
	if to.Severity, err = api.CleanSeverity(cmp.Or(typed.Severity, api.SeverityWarning)); err != nil {
		return to, err
	}
	isMail := strings.HasPrefix(to.url.Scheme, "smtp")
	usual := cmp.Or(formatsByHost[strings.ToLower(to.url.Hostname())], api.FormatJSON)
	if isMail {
		usual = api.FormatMail
	}
	if to.Format, err = api.CleanNotificationFormat(cmp.Or(typed.Format, usual)); err != nil {
		return to, err
	}
	if typed.CA != "" {
		to.roots = x509.NewCertPool()
		if len(typed.CA) > maxCABytes || !to.roots.AppendCertsFromPEM([]byte(typed.CA)) {
			return to, report.Invalid("ca", "the CA must be certificates in PEM format, of at most %s together",
				api.FormatSize(maxCABytes))
		}
	}
	switch {
	case isMail != (to.Format == api.FormatMail):
		return to, report.Invalid("format", "the format %s does not go with %s://; leave the format out, or change "+
			"the URL", to.Format, to.url.Scheme)
	case isMail:
		to.mailbox, err = parseMailbox(to.url)
	case to.Format == api.FormatNtfy && strings.Trim(to.url.Path, "/") == "":
		err = report.Invalid("url", "the URL names no topic; write it like https://ntfy.example.com/TOPIC")
	}
	return to, err
}

func parseURL(text string) (*url.URL, error) {
	const example = "write it like https://example.com/hook, or smtp://USER:PASSWORD@HOST?from=ADDRESS&to=ADDRESS"
	const escapes = "in a user name or a password, write / ? # and % as %2F %3F %23 and %25"
	if len(text) > maxURLBytes {
		return nil, report.Invalid("url", "the URL is longer than %d bytes", maxURLBytes)
	}
	parsed, err := url.Parse(text)
	switch {
	case text == "":
		return nil, report.Invalid("url", "the URL is empty; %s", example)
	case strings.ContainsFunc(text, unicode.IsSpace):
		return nil, report.Invalid("url", "the URL has a space or a second line; give one URL, with %%20 for a space")
	case err != nil || parsed.Fragment != "":
		return nil, report.Invalid("url", "the URL is malformed; %s", escapes)
	case !slices.Contains([]string{"http", "https", "smtp", "smtps"}, parsed.Scheme) || parsed.Hostname() == "":
		return nil, report.Invalid("url", "the URL must start with https://, http://, smtp:// or smtps:// and a host; "+
			"%s", example)
	}
	if port, err := strconv.ParseUint(cmp.Or(parsed.Port(), "1"), 10, 16); err != nil || port == 0 {
		return nil, report.Invalid("url", "the URL's port is not between 1 and 65535; %s", escapes)
	}
	return parsed, nil
}

func (d destination) tlsConfig() *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: d.roots}
}

// redact returns an error whose text is safe to show: a peer's answer may repeat what it was sent.
func (d destination) redact(err error) error {
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	password, _ := d.url.User.Password()
	text := err.Error()
	for _, secret := range []string{
		d.url.EscapedPath(), d.url.Path, d.url.RawQuery, d.url.User.String(), password, d.url.User.Username(),
	} {
		if len(secret) > 1 {
			text = strings.ReplaceAll(text, secret, "***")
		}
	}
	return errors.New(oneLine(text, maxProblemBytes))
}

// send delivers one message, and returns once ctx has ended.
func send(ctx context.Context, to destination, n api.Notification) error {
	if to.Format == api.FormatMail {
		return sendMail(ctx, to, n)
	}
	return sendWebhook(ctx, to, n)
}

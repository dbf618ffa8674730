package notify

import (
	"encoding/json"
	"encoding/pem"
	"io"
	"mime"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"unicode/utf8"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/require"
)

const markup = "<!channel> @here & <https://example.com|é>\r\nBcc: x =?utf-8?q?y?="

// post sends events to a webhook on loopback, over TLS, and returns the request that arrived.
func post(t *testing.T, format api.NotificationFormat, texts ...string) (request *http.Request, body []byte) {
	arrived := make(chan struct{})
	server := httptest.NewTLSServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		request = r
		body, _ = io.ReadAll(r.Body)
		close(arrived)
	}))
	defer server.Close()
	to, err := parseDestination(settings{
		URL: strings.Replace(server.URL, "://", "://:tk_token@", 1) + "/topic", Format: format,
		CA: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})),
	})
	require.NoError(t, err)
	var events digest
	for i, text := range texts {
		events.add(api.Event{ID: int64(i), Severity: api.SeverityError, Message: text})
	}
	require.NoError(t, send(t.Context(), to, events.notification("box", "id")))
	<-arrived
	return request, body
}

func TestJSONCarriesEventsUnchanged(t *testing.T) {
	_, body := post(t, api.FormatJSON, markup)
	var n api.Notification
	require.NoError(t, json.Unmarshal(body, &n))
	require.Equal(t, markup, n.Events[0].Message)
}

func TestTextStaysTextInSlack(t *testing.T) {
	_, body := post(t, api.FormatSlack, markup)
	var message slackMessage
	require.NoError(t, json.Unmarshal(body, &message))
	require.Contains(t, string(body), `"mrkdwn":false`)
	require.Contains(t, message.Text, "&lt;!channel&gt; @\u2060here &amp; &lt;https://example.com|é&gt;  Bcc")
}

func TestNtfyGetsAMessageAndNoAttachment(t *testing.T) {
	request, _ := post(t, api.FormatNtfy, markup)
	title, err := new(mime.WordDecoder).DecodeHeader(request.Header.Get("X-Title"))
	require.NoError(t, err)
	require.Contains(t, title, "é>  Bcc: x = ?utf-8")
	_, token, _ := request.BasicAuth()
	require.Equal(t, []string{"tk_token", "high"}, []string{token, request.Header.Get("X-Priority")})

	long := strings.Repeat("é", 1024)
	_, body := post(t, api.FormatNtfy, long, long, long, long)
	require.True(t, len(body) < 4096 && utf8.Valid(body), "the body has %d bytes, or is not UTF-8", len(body))
	require.Contains(t, string(body), "éé", "And 3 more")
}

func TestARedirectIsAFailure(t *testing.T) {
	server := httptest.NewServer(http.RedirectHandler("/s3cret/login", http.StatusFound))
	defer server.Close()
	to, err := parseDestination(settings{URL: server.URL + "/s3cret"})
	require.NoError(t, err)
	require.Error(t, send(t.Context(), to, api.Notification{}), "answered 302 Found")
}

func TestBadURLsAreRefusedWithoutBeingQuoted(t *testing.T) {
	const addresses = "?from=a@example.com&to=b@example.com"
	for url, words := range map[string]string{
		"":                                  "empty",
		"example.com/s3cret":                "must start with",
		"file:///s3cret":                    "must start with",
		"https://example.com:99999/s3cret":  "port",
		"https://example.com/s3cret\nother": "second line",
		"smtp://u:s3cret#@example.com":      "%23",
		"smtp://u:s3cret@example.com":       "needs a sender",
		"smtp://example.com?s3cret=1":       "other than",
		"https://ntfy.sh/?s3cret":           "no topic",

		"smtp://u:s3cret@example.com" + addresses + "&tls=off":   "no password",
		"smtp://example.com" + addresses + "%0D%0ABcc:%20s3cret": "mail addresses",
	} {
		_, err := parseDestination(settings{URL: url})
		require.Error(t, err, words)
		require.True(t, !strings.Contains(err.Error(), "s3cret"), "the error is %q", err)
	}
}

func TestURLsAreReadAsPeopleSaveThem(t *testing.T) {
	to, err := parseDestination(settings{URL: "\uFEFFHTTPS://Hooks.Slack.com/services/x\r\n"})
	require.NoError(t, err)
	require.Equal(t, api.FormatSlack, to.Format)
	to, err = parseDestination(settings{
		URL: "smtp://me@example.com:p@ss@mail.example.com/?From=a@example.com&to=b+nas@example.com,c@example.com",
	})
	require.NoError(t, err)
	require.Equal(t, []string{"b+nas@example.com", "c@example.com"}, to.recipients)
	require.Equal(t, "mail.example.com", to.url.Host)
}

func FuzzParseDestination(f *testing.F) {
	f.Add("smtp://u:p@example.com?from=a@example.com&to=b@example.com")
	f.Add("https://example.com/hook?token=x")
	f.Fuzz(func(t *testing.T, url string) {
		to, err := parseDestination(settings{URL: url})
		if err != nil {
			return
		}
		_, err = parseDestination(to.settings) // What is stored must open again.
		require.NoError(t, err)
		require.True(t, !strings.ContainsAny(to.sender+strings.Join(to.recipients, ""), "\r\n"), "a line break")
	})
}

package notify

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"mime"
	"net/http"
	"regexp"
	"strings"

	"stowage.dev/stowage/api"
)

// maxChatBytes is below the 4,096 bytes from which ntfy makes a message an attachment.
const maxChatBytes = 3800

var (
	// Slack reads only these three as control characters, whether or not formatting is on.
	slackEscapes = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")
	// Other services that take Slack's format notify a whole channel of these words.
	broadcasts = regexp.MustCompile(`(?i)@(all|channel|everyone|here)\b`)

	ntfyPriorities = map[api.Severity]string{
		api.SeverityInfo: "low", api.SeverityWarning: "default", api.SeverityError: "high",
	}
)

type slackMessage struct {
	Text        string `json:"text"`
	Markdown    bool   `json:"mrkdwn"`
	UnfurlLinks bool   `json:"unfurl_links"`
	UnfurlMedia bool   `json:"unfurl_media"`
}

func webhookBody(format api.NotificationFormat, n api.Notification) (header http.Header, body []byte, err error) {
	header = http.Header{"Content-Type": {"application/json"}, "User-Agent": {"Stowage"}}
	switch format {
	case api.FormatSlack:
		const wordJoiner = "\u2060"
		heading := n.Summary
		if len(n.Events) == 1 { // The summary would repeat the event.
			heading = "Stowage on " + n.Appliance
		}
		text := broadcasts.ReplaceAllString(heading+"\n"+plainText(n, maxChatBytes), "@"+wordJoiner+"$1")
		body, err = json.Marshal(slackMessage{Text: slackEscapes.Replace(text)})
	case api.FormatNtfy:
		header.Set("Content-Type", "text/plain; charset=utf-8")
		header.Set("X-Title", mime.BEncoding.Encode("UTF-8", headerText(n.Summary)))
		header.Set("X-Priority", ntfyPriorities[n.Severity])
		body = []byte(plainText(n, maxChatBytes))
	default:
		body, err = json.Marshal(n)
	}
	return header, body, err
}

// sendWebhook posts a notification. A user and a password in the URL are sent as basic authentication.
func sendWebhook(ctx context.Context, to destination, n api.Notification) error {
	header, body, err := webhookBody(to.Format, n)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, to.URL, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header = header
	client := http.Client{
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, TLSClientConfig: to.tlsConfig(), DisableKeepAlives: true,
			MaxResponseHeaderBytes: 64 << 10,
		},
		// A redirect would turn the POST into a GET that seems to succeed, or take the events elsewhere.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close() // The body is never shown, since it may repeat the URL.
	if code := response.StatusCode; code/100 != 2 {
		return fmt.Errorf("%s answered %d %s", to.url.Host, code, http.StatusText(code))
	}
	return nil
}

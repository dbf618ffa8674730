package notify

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	netmail "net/mail"
	"net/url"
	"strconv"
	"strings"

	"github.com/wneessen/go-mail"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/report"
)

const (
	maxRecipients = 20
	maxMailBytes  = 64 << 10
)

// submissionPorts holds the default ports: RFC 8314, 3.3.
var submissionPorts = map[string]string{"smtp": "587", "smtps": "465"}

// mailbox holds the parameters of a mail URL.
type mailbox struct {
	sender     string
	recipients []string
	withoutTLS bool
}

func parseMailbox(from *url.URL) (box mailbox, err error) {
	const example = "end the URL like ?from=stowage@example.com&to=ops@example.com, and quote it in a shell"
	// In an address, a plus sign is itself, and not a space.
	query, err := url.ParseQuery(strings.ReplaceAll(from.RawQuery, "+", "%2B"))
	if err != nil || strings.Trim(from.Path, "/") != "" {
		return box, report.Invalid("url", "the URL is malformed; %s", example)
	}
	for key, values := range query {
		value := strings.Join(values, ",")
		switch strings.ToLower(key) {
		case "from":
			addresses, err := netmail.ParseAddressList(value)
			if err != nil || len(addresses) != 1 {
				return box, report.Invalid("url", "the URL's from= is not one mail address; %s", example)
			}
			box.sender = addresses[0].String()
		case "to":
			addresses, err := netmail.ParseAddressList(value)
			if err != nil || len(addresses)+len(box.recipients) > maxRecipients {
				return box, report.Invalid("url", "the URL's to= is not a list of up to %d mail addresses; %s",
					maxRecipients, example)
			}
			for _, address := range addresses {
				box.recipients = append(box.recipients, address.Address)
			}
		case "tls":
			if box.withoutTLS = true; !strings.EqualFold(value, "off") || from.Scheme == "smtps" || from.User != nil {
				return box, report.Invalid("url", "the URL may have only tls=off, and only with smtp:// and no "+
					"password; leave tls= out to use TLS")
			}
		default:
			return box, report.Invalid("url", "the URL has a parameter other than from, to and tls; %s", example)
		}
	}
	if box.sender == "" || len(box.recipients) == 0 {
		return box, report.Invalid("url", "the URL needs a sender and a recipient; %s", example)
	}
	return box, nil
}

func sendMail(ctx context.Context, to destination, n api.Notification) error {
	message := mail.NewMsg(mail.WithNoDefaultUserAgent())
	if err := cmp.Or(message.From(to.sender), message.To(to.recipients...)); err != nil {
		return err
	}
	message.Subject(headerText(n.Summary))
	message.SetGenHeader("Auto-Submitted", "auto-generated") // RFC 3834: no out-of-office reply.
	message.SetBodyString(mail.TypeTextPlain, plainText(n, maxMailBytes))

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	client, err := mail.NewClient(to.url.Hostname(), mailOptions(ctx, to)...)
	if err != nil {
		return err
	}
	if err := client.DialAndSendWithContext(ctx, message); err != nil && !message.IsDelivered() {
		return err
	}
	return nil
}

// mailOptions configures a client whose connection is closed when ctx ends. go-mail itself heeds a context only while
// it dials, and leaves the connection open after a failed login.
func mailOptions(ctx context.Context, to destination) []mail.Option {
	port, _ := strconv.Atoi(cmp.Or(to.url.Port(), submissionPorts[to.url.Scheme])) // parseURL has checked it.
	config, implicitTLS := to.tlsConfig(), to.url.Scheme == "smtps"
	config.ServerName = to.url.Hostname()
	dial := func(context.Context, string, string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(to.url.Hostname(), strconv.Itoa(port)))
		if err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, func() { _ = conn.Close() })
		if implicitTLS {
			return tls.Client(conn, config), nil
		}
		return conn, nil
	}
	options := []mail.Option{
		mail.WithPort(port), mail.WithTimeout(sendTimeout), mail.WithTLSConfig(config), mail.WithDialContextFunc(dial),
	}
	if implicitTLS || to.withoutTLS {
		options = append(options, mail.WithTLSPolicy(mail.NoTLS)) // No STARTTLS, which is mandatory otherwise.
	}
	if user := to.url.User; user != nil {
		password, _ := user.Password()
		options = append(options, mail.WithUsername(user.Username()), mail.WithPassword(password),
			mail.WithOpportunisticSMTPAuth(mail.SMTPAuthPlain, mail.SMTPAuthLogin, mail.SMTPAuthSCRAMSHA256,
				mail.SMTPAuthCramMD5))
	}
	return options
}

package peers

import (
	"bytes"
	"context"
	"io"
	"net/netip"
	"net/url"
	"strings"

	"golang.org/x/time/rate"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/api/client"
	"stowage.dev/stowage/server/report"
)

// burstBytes is the most that a transfer sends at once under a bandwidth limit.
const burstBytes = 64 << 10

// Link is the calls that an appliance makes to a peer. [client.Client] implements it.
type Link interface {
	Info(ctx context.Context) (api.Info, error)
	ExchangeReplicaStates(ctx context.Context, states api.ReplicaStates) (api.ReplicaStates, error)
	OfferReplica(ctx context.Context, ref api.ReplicaRef, offer api.ReplicaOffer) error
	BeginTransfer(ctx context.Context, ref api.ReplicaRef, begin api.BeginTransfer) (api.Transfer, error)
	SendTransferPart(
		ctx context.Context, ref api.ReplicaRef, id string, part api.TransferPart, body io.Reader, length int,
	) ([]byte, error)
	CommitTransfer(ctx context.Context, ref api.ReplicaRef, id string) (api.Transfer, error)
	Close()
}

// Dial returns the link to a peer's API. It makes no call.
func Dial(settings api.SetPeer) (Link, error) {
	link, err := client.New(client.Config{Server: settings.URL, Token: settings.Token, CA: []byte(settings.CA)})
	if err != nil {
		return nil, report.Invalid("url", "%v", err)
	}
	return link, nil
}

// cleanURL refuses plain HTTP beyond loopback, because a replica's data and secrets travel over the link.
func cleanURL(typed string) (string, error) {
	parsed, err := url.Parse(strings.TrimSpace(typed))
	if err != nil || parsed.Host == "" || parsed.User != nil || parsed.RawQuery != "" || parsed.Fragment != "" ||
		parsed.Scheme != "https" && parsed.Scheme != "http" {
		return "", report.Invalid("url", "the peer's address is not a URL; write it like https://stowage-b:8460")
	}
	address, _ := netip.ParseAddr(parsed.Hostname())
	if parsed.Scheme == "http" && !address.IsLoopback() && !strings.EqualFold(parsed.Hostname(), "localhost") {
		return "", report.Invalid("url", "%s is not encrypted, and volumes travel with their secrets; use https",
			parsed)
	}
	return strings.TrimRight(parsed.String(), "/"), nil
}

func limitOf(bytesPerSecond int64) rate.Limit {
	if bytesPerSecond == 0 {
		return rate.Inf
	}
	return rate.Limit(bytesPerSecond)
}

// Paced returns a reader of data that keeps to the peer's bandwidth limit, together with all others.
func (p *Peer) Paced(ctx context.Context, data []byte) io.Reader {
	return &pacedReader{ctx: ctx, data: bytes.NewReader(data), limiter: p.limiter}
}

type pacedReader struct {
	ctx     context.Context
	data    io.Reader
	limiter *rate.Limiter
}

func (r *pacedReader) Read(p []byte) (int, error) {
	n, err := r.data.Read(p[:min(len(p), burstBytes)])
	if err != nil {
		return n, err
	}
	return n, r.limiter.WaitN(r.ctx, n)
}

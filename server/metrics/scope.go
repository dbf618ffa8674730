package metrics

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"

	"stowage.dev/stowage/server/scope"
)

var (
	tokenExpiry = describe("token_expiry_timestamp_seconds", "When a token expires.", "token")
	tokenQuota  = describe("token_quota_bytes", "The quota of a scoped token.", "token", "scope")
)

func (s Sources) collectTokens(out sink) {
	if s.Tokens == nil {
		return
	}
	for _, token := range s.Tokens() {
		if token.ExpiresAt != nil {
			out.gauge(tokenExpiry, token.ExpiresAt.Unix(), token.Name)
		}
		if token.QuotaBytes > 0 {
			out.gauge(tokenQuota, token.QuotaBytes, token.Name, token.Scope)
		}
	}
}

// scoped serves a scoped caller the series of its own volumes and nothing else, and passes other callers to all.
// Scoped callers share a limit of scrapes of their own, so that they cannot keep the administrator's out.
func (s Sources) scoped(all http.Handler) http.Handler {
	scrapes := make(chan struct{}, maxScrapes)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller := scope.Of(r.Context())
		if !caller.IsSet() {
			all.ServeHTTP(w, r)
			return
		}
		select {
		case scrapes <- struct{}{}:
			defer func() { <-scrapes }()
		case <-r.Context().Done():
			return
		}
		gather := func() ([]*dto.MetricFamily, error) { return s.gatherVolumes(caller), nil }
		promhttp.HandlerFor(prometheus.GathererFunc(gather), promhttp.HandlerOpts{}).ServeHTTP(w, r)
	})
}

package server

import (
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"slices"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/auth"
)

// refreshCertificate rereads the certificate of --tls-cert, or has the appliance's CA renew its own if that is due.
func (s *apiServer) refreshCertificate() error {
	if s.authority == nil {
		return s.loadGivenCertificate()
	}
	hosts := append(reachableAt(s.apiPort), "localhost", "127.0.0.1", "::1", s.host(s.apiPort), s.localHost())
	var hostname Host
	if name, err := os.Hostname(); err == nil && hostname.Set(name) == nil && hostname != "" {
		hosts = append(hosts, string(hostname))
	}
	certificate, err := s.authority.Certificate(hosts, time.Now())
	if err != nil {
		return err
	}
	s.certificate.Store(&certificate)
	return s.changeLocal(func(local *Local) { local.CA = s.authority.PEM() })
}

func (s *apiServer) loadGivenCertificate() error {
	certificate, err := tls.LoadX509KeyPair(s.config.TLSCert, s.config.TLSKey)
	if err != nil {
		return fmt.Errorf("--tls-cert %s and --tls-key %s must be a PEM certificate and its key: %w",
			s.config.TLSCert, s.config.TLSKey, err)
	}
	s.certificate.Store(&certificate)
	// Local commands trust exactly this certificate, so they must call a host that it names. Prefer a local one.
	hosts := append([]string{s.localHost(), s.host(s.apiPort)}, certificate.Leaf.DNSNames...)
	nearest := slices.IndexFunc(hosts, func(host string) bool { return certificate.Leaf.VerifyHostname(host) == nil })
	return s.changeLocal(func(local *Local) {
		local.Server, local.CA = s.url(hosts[max(nearest, 0)]), auth.ChainPEM(&certificate)
	})
}

// renewal returns the periodic work that refreshes the certificate. A run of failures raises one event.
func (s *apiServer) renewal() func(context.Context) {
	failing := false
	return func(ctx context.Context) {
		err := s.refreshCertificate()
		if err != nil && !failing {
			s.events.Record(ctx, api.Event{Severity: api.SeverityWarning, Kind: "certificate.failed",
				Message: "the API's certificate could not be renewed: " + err.Error()})
		}
		failing = err != nil
	}
}

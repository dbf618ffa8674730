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

// refreshCertificate reads the given certificate again, or has the CA look over its own.
func (f *front) refreshCertificate() error {
	if f.authority == nil {
		return f.loadGivenCertificate()
	}
	hosts := append(reachableAt(f.apiPort), "localhost", "127.0.0.1", "::1", f.host(f.apiPort))
	var hostname Host
	if name, err := os.Hostname(); err == nil && hostname.Set(name) == nil && hostname != "" {
		hosts = append(hosts, string(hostname))
	}
	certificate, err := f.authority.Certificate(hosts, time.Now())
	if err != nil {
		return err
	}
	f.certificate.Store(&certificate)
	return f.changeLocal(func(local *Local) { local.CA = f.authority.PEM() })
}

func (f *front) loadGivenCertificate() error {
	certificate, err := tls.LoadX509KeyPair(f.config.TLSCert, f.config.TLSKey)
	if err != nil {
		return fmt.Errorf("--tls-cert %s and --tls-key %s must be a PEM certificate and its key: %w", f.config.TLSCert, f.config.TLSKey, err)
	}
	f.certificate.Store(&certificate)
	// The verbs on the appliance trust this very certificate, and call the nearest host that it names.
	hosts := append([]string{f.localHost(), f.host(f.apiPort)}, certificate.Leaf.DNSNames...)
	nearest := slices.IndexFunc(hosts, func(host string) bool { return certificate.Leaf.VerifyHostname(host) == nil })
	return f.changeLocal(func(local *Local) {
		local.Server, local.CA = f.url(hosts[max(nearest, 0)]), auth.ChainPEM(&certificate)
	})
}

// renewal returns the work that keeps the certificate fresh. It reports a failure once, not at each try.
func (f *front) renewal() func(context.Context) {
	failing := false
	return func(ctx context.Context) {
		err := f.refreshCertificate()
		if err != nil && !failing {
			f.events.Record(ctx, api.Event{Severity: api.SeverityWarning, Kind: "certificate.failed",
				Message: "the API's certificate could not be renewed: " + err.Error()})
		}
		failing = err != nil
	}
}

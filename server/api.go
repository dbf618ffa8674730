package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/auth"
	"stowage.dev/stowage/server/metrics"
	"stowage.dev/stowage/server/rest"
	"stowage.dev/stowage/web"
)

const (
	certificateCheckInterval = time.Minute
	// apiDrainTimeout is short because every call is safe to repeat.
	apiDrainTimeout = 3 * time.Second
)

// apiServer serves everything on the API's port: the REST API, the web UI, the health checks and the metrics.
type apiServer struct {
	*Appliance
	tokens      *auth.Tokens
	authority   *auth.Authority // Nil if a certificate was given.
	secure      bool
	certificate atomic.Pointer[tls.Certificate] // Nil unless secure.
	server      *http.Server

	mu     sync.Mutex // Guards the rest, and client.json.
	opened bool       // client.json is written only once the appliance is ready.
	local  Local
}

func (a *Appliance) newAPIServer(ctx context.Context) (s *apiServer, err error) {
	mayBePlain := a.config.InsecureHTTP || a.apiPort.address.Addr().IsLoopback()
	s = &apiServer{Appliance: a, secure: a.config.TLSCert != "" || !mayBePlain}
	if s.tokens, err = auth.OpenTokens(a.db, a.events); err != nil {
		return nil, err
	}
	if err := s.tokens.Preset(ctx, a.config.PresetTokens); err != nil {
		return nil, err
	}
	// Create the CA even on loopback, so that a cluster can be given it before the API is exposed.
	if a.config.TLSCert == "" {
		if s.authority, err = auth.OpenAuthority(a.config.DataDir, time.Now()); err != nil {
			return nil, err
		}
	}
	saved, _ := loadLocal(a.config.DataDir) // If the file is lost, KeepLocal creates a new token.
	s.local = Local{Server: s.url(s.localHost()), Token: saved.Token}
	if s.secure {
		if err := s.refreshCertificate(); err != nil {
			return nil, err
		}
	}
	if err := s.tokens.KeepLocal(ctx, saved.Token, s.saveToken); err != nil {
		return nil, err
	}

	if s.secure {
		s.every("the certificate's renewal", certificateCheckInterval, s.renewal())
	}

	s.server = rest.NewServer(s.routes(), a.log)
	a.onStop("the API", func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, apiDrainTimeout)
		defer cancel()
		if s.server.Shutdown(ctx) != nil {
			return s.server.Close()
		}
		return nil
	})
	return s, nil
}

func (s *apiServer) routes() http.Handler {
	mux := http.NewServeMux()
	handler := rest.New(rest.Config{
		Transfers: s.transfers,
		Storage:   s.storage, Tokens: s.tokens, Logger: s.log, Info: s.info, Checkup: s.checkup,
		Backups: s.backups, Replication: s.replication,
		Accepting: s.accepting, Ready: s.ready, Schedules: s.schedules,
		PathPrefix: s.config.ExternalURL.Prefix(),
		Notify:     s.receivers,
		Metrics: metrics.Handler(metrics.Sources{
			Receivers: s.receivers.All,
			Version:   s.version, Volumes: s.storage.Reader(), Access: s.access, Certificate: s.certificate.Load,
			Failover: s.standby.Status, Tokens: s.tokens.All,
			Services: s.serviceErrors, DataDir: s.dataDir.check, PendingGrants: s.storage.CountPendingGrants,
			Jobs: s.storage.Jobs.Tally, Schedules: s.schedules.All, Backups: s.backups,
			Replications: s.replication.All,
		}),
	})
	for _, path := range rest.Paths {
		mux.Handle(path, handler)
	}
	ui := web.New(web.Config{
		Notify: s.receivers, Transfers: s.transfers,
		Storage: s.storage, Tokens: s.tokens, Access: s.access, Logger: s.log, Version: s.version,
		Failover: s.standby.Status,
		Backups:  s.backups, Replication: s.replication,
		ExternalURL: s.config.ExternalURL, Schedules: s.schedules, ApplianceID: s.id.String(),
	})
	s.every("the web UI's charts", web.SampleEvery, ui.Sample)
	mux.Handle("/", ui)
	return mux
}

// run starts serving, and writes the file that tells local commands how to reach the API. The API goes on answering
// after ctx has ended, until the gateways have stopped.
func (s *apiServer) run(ctx context.Context, started func(health func() error)) error {
	port := s.apiPort.Listener
	if s.secure {
		port = tls.NewListener(port, &tls.Config{
			MinVersion:     tls.VersionTLS12,
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return s.certificate.Load(), nil },
		})
	} else if !s.apiPort.address.Addr().IsLoopback() {
		s.log.Warn("the API is plain HTTP beyond loopback: anyone on the network can read its tokens")
	}
	s.mu.Lock()
	s.opened = true
	err := s.saveLocked()
	s.mu.Unlock()
	if err != nil {
		// Keep serving volumes even if the data directory is full.
		s.log.Error("the commands on this machine will need --server and --token", "error", err)
	}
	started(nil) // This comes first, so that no reply reports the API itself as down.
	s.serve("the API", func() error { return s.server.Serve(port) })
	<-ctx.Done()
	return nil
}

func (s *apiServer) saveToken(secret string) error {
	return s.changeLocal(func(local *Local) { local.Token = secret })
}

func (s *apiServer) changeLocal(change func(*Local)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.local)
	return s.saveLocked()
}

func (s *apiServer) saveLocked() error {
	if !s.opened {
		return nil
	}
	return saveLocal(s.config.DataDir, s.local)
}

// Local says how to reach the API from the appliance itself. It is empty if the API is off.
func (a *Appliance) Local() Local {
	if a.api == nil {
		return Local{}
	}
	a.api.mu.Lock()
	defer a.api.mu.Unlock()
	return a.api.local
}

func (s *apiServer) info() api.Info {
	info := api.Info{
		Version: s.version, ID: s.id.String(), Host: s.host(cmp.Or(s.iscsiPort, s.nfsPort, s.smbPort)),
		APIPort: s.apiPort.port(), ISCSIPort: s.iscsiPort.port(), NFSPort: s.nfsPort.port(), SMBPort: s.smbPort.port(),
		PublicURL: s.publicURL(), Addresses: reachableAt(s.iscsiPort, s.nfsPort, s.smbPort),
	}
	info.Failover = s.standby.Status()
	if s.authority != nil {
		info.CA = s.authority.PEM()
	}
	return info
}

func (s *apiServer) publicURL() string {
	if s.apiPort.address.Addr().IsLoopback() {
		return ""
	}
	// The advertised address may be the storage network's, with the API bound to another.
	host := s.host(s.apiPort)
	if !s.apiPort.address.Addr().IsUnspecified() &&
		slices.Contains(reachableAt(s.iscsiPort, s.nfsPort, s.smbPort), host) {
		host = s.localHost()
	}
	return s.url(host)
}

func (s *apiServer) browserURL() string {
	return cmp.Or(s.config.ExternalURL.String(), s.publicURL(), s.Local().Server) + "/"
}

func (s *apiServer) localHost() string {
	if address := s.apiPort.address.Addr(); !address.IsUnspecified() {
		return address.String()
	}
	if s.standby != nil { // The commands on the other host use this address too.
		return s.config.Standby.FloatingAddress.Addr().String()
	}
	return "127.0.0.1"
}

func (s *apiServer) url(host string) string {
	address := url.URL{Scheme: "http", Host: net.JoinHostPort(host, strconv.Itoa(s.apiPort.port()))}
	if s.secure {
		address.Scheme = "https"
	}
	return address.String()
}

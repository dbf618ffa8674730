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

// front is all that stands on the API's port.
type front struct {
	*Appliance
	tokens      *auth.Tokens
	authority   *auth.Authority // Nil if a certificate was given.
	secure      bool
	certificate atomic.Pointer[tls.Certificate] // Nil unless secure.
	server      *http.Server

	mu     sync.Mutex // Guards the rest, and the file of local.
	opened bool       // The file appears only once the appliance is ready.
	local  Local
}

func (a *Appliance) newFront(ctx context.Context) (f *front, err error) {
	mayBePlain := a.config.InsecureHTTP || a.apiPort.address.Addr().IsLoopback()
	f = &front{Appliance: a, secure: a.config.TLSCert != "" || !mayBePlain}
	if f.tokens, err = auth.OpenTokens(a.db, a.events); err != nil {
		return nil, err
	}
	if err := f.tokens.Preset(ctx, a.config.PresetTokens); err != nil {
		return nil, err
	}
	// The CA is made on loopback too, so that a cluster can be given it before the API is opened.
	if a.config.TLSCert == "" {
		if f.authority, err = auth.OpenAuthority(a.config.DataDir, time.Now()); err != nil {
			return nil, err
		}
	}
	saved, _ := loadLocal(a.config.DataDir) // If it is lost, so is its token, and KeepLocal makes another.
	f.local = Local{Server: f.url(f.localHost()), Token: saved.Token}
	if f.secure {
		if err := f.refreshCertificate(); err != nil {
			return nil, err
		}
	}
	if err := f.tokens.KeepLocal(ctx, saved.Token, f.saveToken); err != nil {
		return nil, err
	}

	f.server = rest.NewServer(f.routes(), a.log)
	a.onStop("the API", func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, apiDrainTimeout)
		defer cancel()
		if f.server.Shutdown(ctx) != nil {
			return f.server.Close()
		}
		return nil
	})
	return f, nil
}

func (f *front) routes() http.Handler {
	mux := http.NewServeMux()
	handler := rest.New(rest.Config{
		Volumes: f.volumes, Tokens: f.tokens, Logger: f.log, Info: f.info, Checkup: f.checkup,
		Accepting: f.accepting, Ready: f.ready,
		PathPrefix: f.config.ExternalURL.Prefix(),
		Metrics: metrics.Handler(metrics.Sources{
			Version: f.version, Volumes: f.volumes, Access: f.access, Certificate: f.certificate.Load,
			Services: f.serviceErrors, DataDir: f.dataDir.check,
		}),
	})
	for _, path := range rest.Paths {
		mux.Handle(path, handler)
	}
	site := web.New(web.Config{
		Volumes: f.volumes, Tokens: f.tokens, Access: f.access, Logger: f.log, Version: f.version,
		ExternalURL: f.config.ExternalURL,
	})
	f.every("the page's charts", web.SampleEvery, site.Sample)
	mux.Handle("/", site)
	return mux
}

// open starts to answer, and tells the programs on the appliance how to call.
func (f *front) open() {
	port := f.apiPort.Listener
	if f.secure {
		port = tls.NewListener(port, &tls.Config{
			MinVersion:     tls.VersionTLS12,
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return f.certificate.Load(), nil },
		})
		f.every("the certificate's renewal", certificateCheckInterval, f.renewal())
	} else if !f.apiPort.address.Addr().IsLoopback() {
		f.log.Warn("the API is plain HTTP beyond loopback: anyone on the network can read its tokens")
	}
	f.mu.Lock()
	f.opened = true
	err := f.saveLocked()
	f.mu.Unlock()
	// Volumes are worth serving even from a data folder that is full.
	if err != nil {
		f.log.Error("the verbs on this machine will need --server and --token", "error", err)
	}
	f.serve("the API", func() error { return f.server.Serve(port) })
}

func (f *front) saveToken(secret string) error {
	return f.changeLocal(func(local *Local) { local.Token = secret })
}

func (f *front) changeLocal(change func(*Local)) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	change(&f.local)
	return f.saveLocked()
}

func (f *front) saveLocked() error {
	if !f.opened {
		return nil
	}
	return saveLocal(f.config.DataDir, f.local)
}

// Local says how to reach the API from the appliance itself. It is empty if the API is off.
func (a *Appliance) Local() Local {
	if a.front == nil {
		return Local{}
	}
	a.front.mu.Lock()
	defer a.front.mu.Unlock()
	return a.front.local
}

func (f *front) info() api.Info {
	info := api.Info{
		Version: f.version, ID: f.id.String(), Host: f.host(cmp.Or(f.iscsiPort, f.nfsPort, f.smbPort)),
		APIPort: f.apiPort.port(), ISCSIPort: f.iscsiPort.port(), NFSPort: f.nfsPort.port(), SMBPort: f.smbPort.port(),
		PublicURL: f.publicURL(), Addresses: reachableAt(f.iscsiPort, f.nfsPort, f.smbPort),
	}
	if f.authority != nil {
		info.CA = f.authority.PEM()
	}
	return info
}

func (f *front) publicURL() string {
	if f.apiPort.address.Addr().IsLoopback() {
		return ""
	}
	// The advertised address may be the storage network's, with the API bound to another.
	host := f.host(f.apiPort)
	if !f.apiPort.address.Addr().IsUnspecified() && slices.Contains(reachableAt(f.iscsiPort, f.nfsPort, f.smbPort), host) {
		host = f.localHost()
	}
	return f.url(host)
}

func (f *front) browserURL() string {
	return cmp.Or(f.config.ExternalURL.String(), f.publicURL(), f.Local().Server) + "/"
}

func (f *front) localHost() string {
	if address := f.apiPort.address.Addr(); !address.IsUnspecified() {
		return address.String()
	}
	return "127.0.0.1"
}

func (f *front) url(host string) string {
	address := url.URL{Scheme: "http", Host: net.JoinHostPort(host, strconv.Itoa(f.apiPort.port()))}
	if f.secure {
		address.Scheme = "https"
	}
	return address.String()
}

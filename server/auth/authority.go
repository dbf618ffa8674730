package auth

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	"stowage.dev/stowage/store/durable"
)

// Files in the data directory. Each key shares a file with its certificate, so a crash can't separate them.
const (
	CAFile       = "ca.pem" // The CA with its key, which a backup of the settings holds.
	caPublicFile = "ca.crt" // The CA's certificate alone, for clients.
	leafFile     = "api.pem"
)

const (
	day          = 24 * time.Hour
	caLifetime   = 30 * 365 * day
	leafLifetime = 365 * day
	renewBefore  = 60 * day
	backdate     = day // For clients whose clocks are behind.
)

// Authority is the appliance's own CA. Clients pin the CA, so the certificate that it signs can change freely.
type Authority struct {
	dir string
	ca  tls.Certificate
}

// OpenAuthority loads the CA in dir, or creates it.
func OpenAuthority(dir string, now time.Time) (*Authority, error) {
	a := &Authority{dir: dir}
	path := filepath.Join(dir, CAFile)
	var err error
	if a.ca, err = tls.LoadX509KeyPair(path, path); errors.Is(err, fs.ErrNotExist) {
		var both []byte
		a.ca, both, err = issue(nil, &x509.Certificate{
			Subject:   pkix.Name{CommonName: "Stowage CA " + rand.Text()[:8]},
			NotBefore: time.Unix(0, 0), // Stays valid if the clock was wrong at the first start.
			NotAfter:  now.Add(caLifetime),
			KeyUsage:  x509.KeyUsageCertSign,
			IsCA:      true, BasicConstraintsValid: true, MaxPathLenZero: true,
		})
		if err == nil {
			err = durable.WriteFile(path, both, 0o600)
		}
		if err != nil {
			return nil, fmt.Errorf("creating the CA: %w", err)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("the CA in %s cannot be read (%w); put back a copy, "+
			"or remove it and give every client the new %s", path, err, caPublicFile)
	}
	public := filepath.Join(dir, caPublicFile)
	if saved, _ := os.ReadFile(filepath.Clean(public)); string(saved) == a.PEM() {
		return a, nil
	}
	return a, durable.WriteFile(public, []byte(a.PEM()), 0o644)
}

// PEM returns the CA's certificate.
func (a *Authority) PEM() string { return ChainPEM(&a.ca) }

// Certificate returns the API's certificate for hosts, which are names and addresses. It reuses the saved certificate
// if that names the same hosts and is not near its expiry, and otherwise issues a new one.
func (a *Authority) Certificate(hosts []string, now time.Time) (tls.Certificate, error) {
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "Stowage API"},
		NotBefore: now.Add(-backdate), NotAfter: now.Add(leafLifetime),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range slices.Compact(slices.Sorted(slices.Values(hosts))) {
		if address := net.ParseIP(host); address != nil {
			template.IPAddresses = append(template.IPAddresses, address)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	path := filepath.Join(a.dir, leafFile)
	if saved, err := tls.LoadX509KeyPair(path, path); err == nil && a.isReusable(saved.Leaf, template, now) {
		return saved, nil
	}
	certificate, both, err := issue(&a.ca, template)
	if err != nil {
		return certificate, fmt.Errorf("issuing the API's certificate: %w", err)
	}
	// The saved copy only spares browsers a new warning, so a full data directory must not stop the API.
	_ = durable.WriteFile(path, both, 0o600)
	return certificate, nil
}

func (a *Authority) isReusable(saved, wanted *x509.Certificate, now time.Time) bool {
	return saved.CheckSignatureFrom(a.ca.Leaf) == nil &&
		now.After(saved.NotBefore) && now.Add(renewBefore).Before(saved.NotAfter) &&
		slices.Equal(saved.DNSNames, wanted.DNSNames) &&
		slices.EqualFunc(saved.IPAddresses, wanted.IPAddresses, net.IP.Equal)
}

// issue generates a key and its certificate, and also returns both as PEM. With no signer, it is self-signed.
func issue(signer *tls.Certificate, template *x509.Certificate) (pair tls.Certificate, both []byte, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return pair, nil, err
	}
	parent, parentKey := template, crypto.PrivateKey(key)
	if signer != nil {
		parent, parentKey = signer.Leaf, signer.PrivateKey
	}
	certificateDER, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), parentKey)
	if err != nil {
		return pair, nil, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return pair, nil, err
	}
	both = append(certificatePEM(certificateDER), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})...)
	pair, err = tls.X509KeyPair(both, both)
	return pair, both, err
}

// ChainPEM returns a certificate and its chain, without the key.
func ChainPEM(certificate *tls.Certificate) string {
	var chain []byte
	for _, der := range certificate.Certificate {
		chain = append(chain, certificatePEM(der)...)
	}
	return string(chain)
}

func certificatePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

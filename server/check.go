package server

import (
	"crypto/tls"
	"fmt"

	"stowage.dev/stowage/server/auth"
)

// Check returns an error for settings with which no server could start. It writes nothing and opens no port, so it can
// run beside a server.
func (c *Config) Check() error {
	if err := c.complete(); err != nil {
		return err
	}
	if c.TLSCert != "" {
		if _, err := tls.LoadX509KeyPair(c.TLSCert, c.TLSKey); err != nil {
			return fmt.Errorf("--tls-cert and --tls-key must be a certificate and its key, as PEM: %w", err)
		}
	}
	return auth.CheckPresets(c.PresetTokens)
}

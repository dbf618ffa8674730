package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/api/client"
	"stowage.dev/stowage/server/csi/fleet"
)

const undoTimeout = 10 * time.Second

func newKubernetes() *cobra.Command {
	var name, address, network string
	connect := clientVerb(&cobra.Command{
		Use: "connect", Short: "Print the Helm values that join a cluster to this appliance",
		Long: `Print the Helm values that join a cluster to this appliance: its address, its CA and two new tokens.

Keep the file as you would a password. For several appliances, give helm the file of each.`,
		Example: `  stowage kubernetes connect > stowage-values.yaml
  stowage kubernetes connect --name rack-2 --storage-network 198.51.100.0/24 > rack-2.yaml`,
	}, func(s *session, _ []string) error {
		info, err := s.client.Info(s.ctx)
		if err != nil {
			return err
		}
		if name, err = api.CleanName("storage appliance", "name", cmp.Or(name, applianceName(info.Host))); err != nil {
			return err
		}
		endpoint, closed, err := s.endpoint(info, address)
		if err != nil {
			return err
		}
		if endpoint.StorageNetwork, err = storageNetwork(info, network); err != nil {
			return err
		}
		tokens, err := s.issueValues(name, endpoint)
		if err != nil {
			return errors.Join(err, s.revoke(tokens))
		}
		s.notef("The values hold the new tokens %s. Install the chart with them:", strings.Join(tokens, " and "))
		s.notef("  helm install stowage CHART --namespace stowage --create-namespace --values FILE")
		if closed {
			s.notef("One step is left: the API listens on loopback alone, where no cluster can reach it.")
			s.notef(`Restart the server with --api :%d, or with api: ":%[1]d" in its config file. The values stay as they are.`, info.APIPort)
		}
		return nil
	})
	flags := connect.Flags()
	flags.StringVar(&name, "name", "", "the appliance's `name` in storage classes (default: from its host)")
	flags.StringVar(&address, "url", "", "the `URL` at which the cluster reaches the API (default: the advertised one)")
	flags.StringVar(&network, "storage-network", "", "nodes mount from the appliance's address in this `CIDR`")
	command := group("kubernetes", "Join a cluster to this appliance", connect)
	command.Aliases = []string{"k8s"}
	return command
}

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// applianceName is a name's first label, or all of an address.
func applianceName(host string) string {
	if _, err := netip.ParseAddr(host); err == nil {
		host = "stowage-" + host
	} else {
		host, _, _ = strings.Cut(host, ".")
	}
	return strings.Trim(notInName.ReplaceAllString(host, "-"), "-")
}

// endpoint says how a cluster reaches the API. If closed, that holds only once the API has left loopback.
func (s *session) endpoint(info api.Info, given string) (endpoint fleet.Endpoint, closed bool, err error) {
	if !isLoopback(s.client.Server()) && info.PublicURL == "" { // A proxy stands before it.
		given = cmp.Or(given, s.client.Server())
	}
	closed = given == "" && info.PublicURL == ""
	// The API speaks TLS as soon as it leaves loopback.
	endpoint.Server = cmp.Or(given, info.PublicURL, "https://"+net.JoinHostPort(info.Host, strconv.Itoa(info.APIPort)))
	if _, err := client.New(client.Config{Server: endpoint.Server}); err != nil {
		return endpoint, false, err
	}
	if given == "" && isLoopback(endpoint.Server) {
		return endpoint, false, fmt.Errorf("the appliance knows itself only as %s, which no cluster can reach; "+
			"restart it with --api :%d --advertise ADDRESS, or give --url", info.Host, info.APIPort)
	}
	switch {
	case !strings.HasPrefix(endpoint.Server, "https:"):
	case endpoint.Server == s.client.Server() && !s.target.local: // What has just worked will work for the cluster.
		endpoint.CA = string(s.target.CA)
	case info.CA != "":
		endpoint.CA = info.CA
	case !systemTrusts(s.target.CA):
		endpoint.CA = string(s.target.CA)
	}
	return endpoint, closed, nil
}

func isLoopback(server string) bool {
	address, err := url.Parse(server)
	return err == nil && (address.Hostname() == "localhost" || net.ParseIP(address.Hostname()).IsLoopback())
}

// systemTrusts reports whether a public CA vouches for a chain. Such a chain must not be pinned: it changes.
func systemTrusts(chain []byte) bool {
	block, rest := pem.Decode(chain)
	if block == nil {
		return false
	}
	leaf, err := x509.ParseCertificate(block.Bytes)
	if err == nil {
		intermediates := x509.NewCertPool()
		intermediates.AppendCertsFromPEM(rest)
		_, err = leaf.Verify(x509.VerifyOptions{Intermediates: intermediates})
	}
	return err == nil
}

func storageNetwork(info api.Info, given string) (string, error) {
	if given == "" {
		return "", nil
	}
	network, err := netip.ParsePrefix(strings.TrimSpace(given))
	if err != nil {
		return "", usagef("%.80q is not a CIDR; write it like 198.51.100.0/24", given)
	}
	inside := func(text string) bool {
		address, _ := netip.ParseAddr(text) // No network holds the zero address.
		return network.Contains(address)
	}
	if !slices.ContainsFunc(info.Addresses, inside) {
		return "", fmt.Errorf("the appliance serves volumes at no address in %s, only at %s; choose the network of one of those",
			network, strings.Join(info.Addresses, ", "))
	}
	return network.Masked().String(), nil
}

// issueValues makes the cluster's tokens and prints its values. It returns the names of those that it made.
func (s *session) issueValues(name string, endpoint fleet.Endpoint) (tokens []string, err error) {
	prefix := "kubernetes-" + strings.ToLower(rand.Text()[:6]) + "-" // Each cluster has its own.
	issue := func(role api.Role) (string, error) {
		token, err := s.client.CreateToken(s.ctx, api.CreateToken{Name: prefix + string(role), Role: role})
		if err == nil {
			tokens = append(tokens, token.Name)
		}
		return token.Secret, err
	}
	if endpoint.ProvisionerToken, err = issue(api.RoleProvisioner); err != nil {
		return tokens, err
	}
	if endpoint.NodeToken, err = issue(api.RoleNode); err != nil {
		return tokens, err
	}
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if err := errors.Join(encoder.Encode(fleet.Config{Appliances: map[string]fleet.Endpoint{name: endpoint}}), encoder.Close()); err != nil {
		return tokens, err
	}
	var asJSON map[string]map[string]map[string]string // With the keys of the YAML.
	if err := yaml.Unmarshal([]byte(text.String()), &asJSON); err != nil {
		return tokens, err
	}
	return tokens, show(s.printer, asJSON, func() { s.result.WriteString(safeLines(text.String())) })
}

// revoke takes back tokens that reached nobody, even after an interrupt.
func (s *session) revoke(tokens []string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(s.ctx), undoTimeout)
	defer cancel()
	return errors.Join(mapped(tokens, func(name string) error { return s.client.RevokeToken(ctx, name) })...)
}

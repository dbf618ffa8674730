package main

import (
	"cmp"
	"context"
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
	var (
		name, address, network string
		cluster                clusterFlags
	)
	connect := clientCommand(&cobra.Command{
		Use: "connect", Short: "Print the Helm values that connect a cluster to this appliance",
		Long: `Print the Helm values that connect a cluster to this appliance: its address, its CA and two new tokens.

Protect the file like a password. To use several appliances, pass each one's file to helm.

The tokens are named after the cluster. For a cluster that has tokens already, the command needs --replace, which
revokes those. To let clusters share the appliance without seeing each other's volumes, give each its own --scope.`,
		Example: `  stowage kubernetes connect > stowage-values.yaml
  stowage kubernetes connect --name rack-2 --storage-network 198.51.100.0/24 > rack-2.yaml
  stowage kubernetes connect --scope cluster=staging --quota 2TiB > staging.yaml`,
	}, func(s *session, _ []string) error {
		info, err := s.client.Info(s.ctx)
		if err != nil {
			return err
		}
		if name, err = api.CleanName("storage appliance", "name", cmp.Or(name, applianceName(info.Host))); err != nil {
			return err
		}
		endpoint, loopbackOnly, err := s.endpoint(info, address)
		if err != nil {
			return err
		}
		if endpoint.StorageNetwork, err = storageNetwork(info, network); err != nil {
			return err
		}
		request, earlier, err := cluster.plan(s)
		if err != nil {
			return err
		}
		tokens, err := s.issueValues(name, endpoint, request)
		if err != nil {
			return errors.Join(err, s.revoke(tokens))
		}
		s.notef("The values hold the new tokens %s. Install the chart with them:", strings.Join(tokens, " and "))
		s.notef("  helm install stowage CHART --namespace stowage --create-namespace --values FILE")
		if len(earlier) > 0 {
			if err := s.revoke(earlier); err != nil {
				return err
			}
			s.notef("The tokens %s are revoked. The cluster needs the new values to create or attach volumes.",
				strings.Join(earlier, " and "))
		}
		if loopbackOnly {
			s.notef("One step is left: the API listens only on loopback, where no cluster can reach it.")
			s.notef(`Restart the server with --api :%d, or with api: ":%[1]d" in its config file.`, info.APIPort)
			s.notef("The values stay valid after that restart.")
		}
		return nil
	})
	cluster.addTo(connect)
	flags := connect.Flags()
	flags.StringVar(&name, "name", "",
		"the appliance's `name` in storage classes (default: derived from its host name)")
	flags.StringVar(&address, "url", "", "the `URL` at which the cluster reaches the API (default: the advertised one)")
	flags.StringVar(&network, "storage-network", "", "nodes mount from the appliance's address in this `CIDR`")
	command := group("kubernetes", "Connect a cluster to this appliance", connect)
	command.Aliases = []string{"k8s"}
	return command
}

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// applianceName derives a name from the first label of a host name, or from an IP address.
func applianceName(host string) string {
	if _, err := netip.ParseAddr(host); err == nil {
		host = "stowage-" + host
	} else {
		host, _, _ = strings.Cut(host, ".")
	}
	return strings.Trim(notInName.ReplaceAllString(host, "-"), "-")
}

// endpoint returns the URL and the CA with which a cluster reaches the API. loopbackOnly reports that they will work
// only after the server has been restarted to listen beyond loopback.
func (s *session) endpoint(info api.Info, given string) (endpoint fleet.Endpoint, loopbackOnly bool, err error) {
	if !isLoopback(s.client.Server()) && info.PublicURL == "" { // This call came through a proxy.
		given = cmp.Or(given, s.client.Server())
	}
	loopbackOnly = given == "" && info.PublicURL == ""
	// The API uses TLS whenever it listens beyond loopback.
	endpoint.Server = cmp.Or(given, info.PublicURL, "https://"+net.JoinHostPort(info.Host, strconv.Itoa(info.APIPort)))
	if _, err := client.New(client.Config{Server: endpoint.Server}); err != nil {
		return endpoint, false, err
	}
	if given == "" && isLoopback(endpoint.Server) {
		return endpoint, false, fmt.Errorf("the appliance's only known address is %s, which no cluster can reach; "+
			"restart it with --api :%d --advertise ADDRESS, or give --url", info.Host, info.APIPort)
	}
	switch {
	case !strings.HasPrefix(endpoint.Server, "https:"):
	case endpoint.Server == s.client.Server() && !s.target.local: // This CA has just verified that URL.
		endpoint.CA = string(s.target.CA)
	case info.CA != "":
		endpoint.CA = info.CA
	case !systemTrusts(s.target.CA):
		endpoint.CA = string(s.target.CA)
	}
	return endpoint, loopbackOnly, nil
}

func isLoopback(server string) bool {
	address, err := url.Parse(server)
	return err == nil && (address.Hostname() == "localhost" || net.ParseIP(address.Hostname()).IsLoopback())
}

// systemTrusts reports whether the system's CAs verify a certificate chain. Such a chain must not be pinned,
// because it changes at each renewal.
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
		return "", fmt.Errorf("the appliance serves volumes at no address in %s, only at %s; "+
			"choose the network of one of those",
			network, strings.Join(info.Addresses, ", "))
	}
	return network.Masked().String(), nil
}

// issueValues creates a cluster's tokens and prints its Helm values. It returns the names of the tokens created.
func (s *session) issueValues(name string, endpoint fleet.Endpoint, request api.CreateToken) (tokens []string,
	err error) {
	prefix := request.Name
	issue := func(role api.Role) (string, error) {
		request.Name, request.Role = prefix+string(role), role
		token, err := s.client.CreateToken(s.ctx, request)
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
	values := fleet.Config{Appliances: map[string]fleet.Endpoint{name: endpoint}}
	if err := errors.Join(encoder.Encode(values), encoder.Close()); err != nil {
		return tokens, err
	}
	var asJSON map[string]map[string]map[string]string // With the keys of the YAML.
	if err := yaml.Unmarshal([]byte(text.String()), &asJSON); err != nil {
		return tokens, err
	}
	return tokens, show(s.printer, asJSON, func() { s.result.WriteString(safeLines(text.String())) })
}

// revoke revokes tokens. It runs even after an interrupt.
func (s *session) revoke(tokens []string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(s.ctx), undoTimeout)
	defer cancel()
	return errors.Join(mapSlice(tokens, func(name string) error { return s.client.RevokeToken(ctx, name) })...)
}

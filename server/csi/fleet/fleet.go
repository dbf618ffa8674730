// Package fleet holds the clients of the appliances that one CSI driver uses, and finds volumes and snapshots among
// those appliances.
package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/api/client"
)

// Appliance is one appliance, reached with the token of one role.
type Appliance struct {
	*client.Client

	Name           string
	StorageNetwork netip.Prefix // The zero value if none is configured.
	NAT            bool
}

// Fleet is a fixed set of appliances. It is safe for concurrent use.
type Fleet struct {
	appliances  []*Appliance // In order of name.
	defaultName string
	epochs      epochs
}

// New validates config, and returns clients that use the tokens of role, which is provisioner or node. It contacts no
// appliance.
func New(config Config, role api.Role) (*Fleet, error) {
	if count := len(config.Appliances); count == 0 || count > maxAppliances {
		return nil, fmt.Errorf("%d appliances are listed; give 1 to %d", count, maxAppliances)
	}
	fleet := &Fleet{defaultName: strings.TrimSpace(config.DefaultAppliance)}
	for _, name := range slices.Sorted(maps.Keys(config.Appliances)) {
		appliance, err := newAppliance(name, config.Appliances[name], role)
		if err != nil {
			return nil, fmt.Errorf("appliance %q: %w", name, err)
		}
		fleet.appliances = append(fleet.appliances, appliance)
	}
	if fleet.defaultName != "" {
		if _, err := fleet.Choose(""); err != nil {
			return nil, fmt.Errorf("defaultAppliance: %w", err)
		}
	}
	return fleet, nil
}

func newAppliance(name string, endpoint Endpoint, role api.Role) (*Appliance, error) {
	if !isName(name) {
		return nil, errors.New("a name has 1 to 63 lower-case letters, digits and inner hyphens")
	}
	token := endpoint.ProvisionerToken
	if role == api.RoleNode {
		token = endpoint.NodeToken
	}
	if strings.TrimSpace(token) == "" {
		return nil, fmt.Errorf("%sToken is missing; `stowage token create NAME --role %s` creates one", role, role)
	}
	caller, err := client.New(client.Config{Server: endpoint.Server, Token: token, CA: []byte(endpoint.CA)})
	if err != nil {
		return nil, err
	}
	appliance := &Appliance{Client: caller, Name: name, NAT: endpoint.NAT}
	if network := strings.TrimSpace(endpoint.StorageNetwork); network != "" {
		if appliance.StorageNetwork, err = netip.ParsePrefix(network); err != nil {
			return nil, fmt.Errorf("storageNetwork %q is not a CIDR; write it like 10.20.0.0/24", network)
		}
	}
	return appliance, nil
}

// All returns the appliances in order of name.
func (f *Fleet) All() []*Appliance { return f.appliances }

// Choose returns the appliance that a class names, or the default one if name is empty.
func (f *Fleet) Choose(name string) (*Appliance, error) {
	name = cmp.Or(name, f.defaultName)
	var names []string
	for _, appliance := range f.appliances {
		if strings.EqualFold(appliance.Name, name) || (name == "" && len(f.appliances) == 1) {
			return appliance, nil
		}
		names = append(names, appliance.Name)
	}
	known := strings.Join(names, ", ")
	if name == "" {
		return nil, api.Errorf(api.CodeInvalid,
			"the class names no appliance, and there are several (%s); "+
				"set its parameter appliance, or the chart's defaultAppliance", known)
	}
	return nil, api.Errorf(api.CodeInvalid, "there is no appliance %q; the driver knows %s", name, known)
}

// Close drops idle connections.
func (f *Fleet) Close() {
	for _, appliance := range f.appliances {
		appliance.Close()
	}
}

// WrapError adds the appliance's name to the error of a call. A transport error becomes [api.CodeUnavailable].
func (a *Appliance) WrapError(err error) error {
	switch {
	case err == nil:
		return nil
	case api.CodeOf(err) == "":
		return api.Errorf(api.CodeUnavailable, "appliance %q did not answer: %v", a.Name, err)
	default:
		return fmt.Errorf("appliance %q: %w", a.Name, err)
	}
}

package volumes

import (
	"net/netip"
	"regexp"
	"strings"

	"stowage.dev/stowage/api"
)

const maxIQNBytes = 223 // RFC 7143, 4.2.7.1.

var (
	// iqnPattern is looser than RFC 7143, 4.2.7.2, since initiators take their names from host names.
	iqnPattern  = regexp.MustCompile(`^(iqn\.[0-9]{4}-[0-9]{2}[a-z0-9._:-]+|eui\.[0-9a-f]{16}|naa\.([0-9a-f]{16}){1,2})$`)
	nodePattern = regexp.MustCompile(`^[a-z0-9]([a-z0-9._-]{0,251}[a-z0-9])?$`)
)

// who is the subject of a grant. Exactly one field is set.
type who struct {
	network netip.Prefix
	iqn     string
	node    string
}

// String returns the one spelling under which a grant is kept.
func (w who) String() string {
	switch {
	case w.node != "":
		return api.NodePrefix + w.node
	case w.iqn != "":
		return w.iqn
	case w.network.IsSingleIP():
		return w.network.Addr().String()
	default:
		return w.network.String()
	}
}

// fold drops what editors and shells add round a word, and its letter case.
func fold(typed string) string {
	return strings.ToLower(strings.TrimSpace(strings.TrimPrefix(typed, "\uFEFF")))
}

// parseWho reads an address, a CIDR, an initiator's name or node:NAME.
func parseWho(field, typed string) (who, error) {
	text := fold(typed)
	if name, isNode := strings.CutPrefix(text, api.NodePrefix); isNode {
		node, err := cleanNodeName(field, name)
		return who{node: node}, err
	}
	switch kind, _, _ := strings.Cut(text, "."); {
	case kind == "iqn" || kind == "eui" || kind == "naa" || kind == "initiatorname=iqn":
		iqn, err := cleanIQN(field, text)
		return who{iqn: iqn}, err
	case strings.Contains(text, "/"):
		network, err := parseNetwork(field, text)
		return who{network: network}, err
	}
	address, ok := parseAddress(text)
	if !ok {
		return who{}, invalid(field, "%.70q is not a client; give its address (192.0.2.11), its network (192.0.2.0/24, or 0.0.0.0/0 for all) "+
			"or its IQN. Host names are not looked up", typed)
	}
	return who{network: netip.PrefixFrom(address, address.BitLen())}, nil
}

// parseAddress reads the address of one machine, in the form in which the gateways see it.
func parseAddress(text string) (netip.Addr, bool) {
	address, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(text, "["), "]"))
	address = address.Unmap().WithZone("")
	return address, err == nil && !address.IsUnspecified() && !address.IsMulticast()
}

func parseNetwork(field, text string) (netip.Prefix, error) {
	const mappedBits = 96
	network, err := netip.ParsePrefix(text)
	if err != nil {
		return netip.Prefix{}, invalid(field, "%.70q is not a network; write it like 192.0.2.0/24", text)
	}
	if network.Addr().Is4In6() && network.Bits() >= mappedBits {
		network = netip.PrefixFrom(network.Addr().Unmap(), network.Bits()-mappedBits)
	}
	// This is how `ip address` prints one machine, so a guess could admit all of its neighbours.
	if network != network.Masked() {
		return netip.Prefix{}, invalid(field, "%q could mean one machine or its network; write %s for the one, or %s for the other",
			text, network.Addr(), network.Masked())
	}
	if _, isMachine := parseAddress(network.Addr().String()); network.IsSingleIP() && !isMachine {
		return netip.Prefix{}, invalid(field, "%q holds no client; write 0.0.0.0/0 to admit all", text)
	}
	return network, nil
}

// cleanIQN also takes the whole line of /etc/iscsi/initiatorname.iscsi.
func cleanIQN(field, typed string) (string, error) {
	iqn := strings.TrimPrefix(fold(typed), "initiatorname=")
	if len(iqn) > maxIQNBytes || !iqnPattern.MatchString(iqn) {
		return "", invalid(field, "%.70q is not an initiator's name; copy the one in /etc/iscsi/initiatorname.iscsi on the client", typed)
	}
	return iqn, nil
}

func cleanNodeName(field, typed string) (string, error) {
	name := fold(typed)
	if !nodePattern.MatchString(name) {
		return "", invalid(field, "%.70q cannot name a node; use its name in Kubernetes", typed)
	}
	return name, nil
}

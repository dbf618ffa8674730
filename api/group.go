package api

import (
	"net/netip"
	"strings"
)

// GroupPrefix starts the Who of a grant to a group, as in "group:render".
const GroupPrefix = "group:"

// Group is a client group: a named set of clients that one grant gives access to a volume.
type Group struct {
	Name     string   `json:"name"`
	Members  []string `json:"members" nullable:"false" doc:"Addresses, ranges, CIDRs and IQNs."`
	Adding   []string `json:"adding,omitempty" doc:"New members whose addition is pending."`
	Removing []string `json:"removing,omitempty" doc:"Members whose new requests are refused, but not yet fenced."`
	Volumes  int      `json:"volumes" doc:"How many volumes have a grant to the group."`
}

// CreateGroup is the request to create a group. Repeating it returns the same group.
type CreateGroup struct {
	Name      string   `json:"name"`
	Members   []string `json:"members,omitempty" maxItems:"1024"`
	MustBeNew bool     `json:"must_be_new,omitempty" doc:"Fail if a group already has the name."`
}

// UpdateGroup is the request to add and remove members in one step.
type UpdateGroup struct {
	Add       []string `json:"add,omitempty" maxItems:"1024"`
	Remove    []string `json:"remove,omitempty" maxItems:"1024"`
	Widen     bool     `json:"widen,omitempty" doc:"Confirm that another grant may give a removed member more rights."`
	MustExist bool     `json:"must_exist,omitempty" doc:"Fail if something in remove is not a member."`
}

// AccessFilter names the host whose access is listed.
type AccessFilter struct {
	Paging
	Client string `query:"client" required:"true" maxLength:"300" doc:"An address, an IQN, both, or node:NAME."`
}

// Access is a volume that a host can reach.
type Access struct {
	VolumeID   string     `json:"volume_id"`
	VolumeName string     `json:"volume_name"`
	Protocols  []Protocol `json:"protocols" nullable:"false"`
	Grant      Grant      `json:"grant" doc:"The grant that decides the host's rights."`
}

// Member is the parsed form of a member of a group.
type Member struct {
	Text    string // The canonical spelling.
	Clients []Who  // One, or the networks that make up a range.
}

// ParseMember parses an address, a CIDR, an IQN, or a range such as 192.0.2.10-192.0.2.39 or 192.0.2.10-39. The error
// is an [*Error] for field.
func ParseMember(field, typed string) (Member, error) {
	start, end, hasHyphen := strings.Cut(Fold(typed), "-")
	if first, isAddress := ParseHostAddress(start); hasHyphen && isAddress {
		return parseRange(field, typed, first, strings.TrimSpace(end))
	}
	who, err := ParseWho(field, typed)
	if err == nil && (who.Node != "" || who.Group != "") {
		err = invalid(field, "%s cannot be a member of a group; give an address, a range, a CIDR or an IQN", who)
	}
	return Member{Text: who.String(), Clients: []Who{who}}, err
}

func parseRange(field, typed string, first netip.Addr, end string) (Member, error) {
	if start := first.String(); first.Is4() && !strings.ContainsAny(end, ".:") {
		end = start[:strings.LastIndex(start, ".")+1] + end
	}
	last, isAddress := ParseHostAddress(end)
	if !isAddress || last.BitLen() != first.BitLen() || last.Less(first) {
		return Member{}, invalid(field,
			"%.100q is not a range; give its first and last address, like 192.0.2.10-192.0.2.39", typed)
	}
	member := Member{Text: first.String()}
	if last != first {
		member.Text += "-" + last.String()
	}
	// Take the largest network that starts at next and ends within the range, until the range is covered.
	for next := first; next.IsValid() && !last.Less(next); {
		network := netip.PrefixFrom(next, next.BitLen())
		for network.Bits() > 0 {
			wider := netip.PrefixFrom(next, network.Bits()-1)
			if wider != wider.Masked() || last.Less(lastAddress(wider)) {
				break
			}
			network = wider
		}
		member.Clients = append(member.Clients, Who{Network: network})
		next = lastAddress(network).Next()
	}
	return member, nil
}

func lastAddress(network netip.Prefix) netip.Addr {
	bytes := network.Addr().AsSlice()
	for i := range bytes {
		bytes[i] |= 0xff >> min(max(network.Bits()-8*i, 0), 8)
	}
	last, _ := netip.AddrFromSlice(bytes)
	return last
}

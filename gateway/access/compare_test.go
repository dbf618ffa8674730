package access_test

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"stowage.dev/stowage/gateway/access"
)

// The networks never fill the one above them, so FindGain must agree exactly with asking for each client.
func TestFindGainAgreesWithAdmit(t *testing.T) {
	networks := []string{"", "0.0.0.0/0", "10.0.0.0/8", "10.1.0.0/16", "10.1.0.1/32", "10.2.0.1/32", "2001:db8::/32"}
	addresses := []string{"9.0.0.1", "10.0.0.1", "10.1.0.2", "10.1.0.1", "10.2.0.1", "2001:db8::1", "::1"}
	iqns := []string{"", "", iqn, iqn + "2"}
	random := rand.New(rand.NewPCG(1, 2))
	newGrant := func() (grant access.Grant) {
		grant.Network, _ = netip.ParsePrefix(networks[random.IntN(len(networks))])
		grant.IQN = iqns[random.IntN(len(iqns))]
		grant.ReadOnly, grant.RootSquash, grant.AnyPort = random.IntN(2) == 0, random.IntN(4) == 0, random.IntN(4) == 0
		return grant
	}
	gains := func(before, after []access.Grant) bool {
		protocols := []access.Protocol{access.ISCSI}
		for _, address := range addresses {
			for _, name := range iqns {
				from := netip.AddrPortFrom(netip.MustParseAddr(address), 1)
				client := access.Client{Protocol: access.ISCSI, Address: from, Name: name}
				had, wasRefused := (&access.Export{Grants: before, Protocols: protocols}).Admit(client)
				has, isRefused := (&access.Export{Grants: after, Protocols: protocols}).Admit(client)
				if isRefused == nil && (wasRefused != nil || has.Exceeds(had)) {
					return true
				}
			}
		}
		return false
	}
	for range 2000 {
		more := []access.Grant{newGrant(), newGrant(), newGrant(), newGrant()}
		gone := random.IntN(len(more))
		fewer := slices.Delete(slices.Clone(more), gone, gone+1)
		if slices.Contains(fewer, more[gone]) {
			continue // A volume never has the same grant twice.
		}
		for _, lists := range [][2][]access.Grant{{more, fewer}, {fewer, more}} {
			if _, got := access.FindGain(lists[0], lists[1]); got != gains(lists[0], lists[1]) {
				t.Fatalf("FindGain says %v from\n%+v to\n%+v", got, lists[0], lists[1])
			}
		}
	}
}

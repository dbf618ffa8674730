package api

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
)

func TestParseMember(t *testing.T) {
	for typed, want := range map[string]string{
		"192.0.2.10-17":             "192.0.2.10-192.0.2.17 [192.0.2.10/31 192.0.2.12/30 192.0.2.16/31]",
		" 192.0.2.255 - 192.0.3.1 ": "192.0.2.255-192.0.3.1 [192.0.2.255 192.0.3.0/31]",
		"192.0.2.7-7":               "192.0.2.7 [192.0.2.7]",
		"2001:DB8::1-2001:db8::3":   "2001:db8::1-2001:db8::3 [2001:db8::1 2001:db8::2/127]",
		"255.255.255.254-255":       "255.255.255.254-255.255.255.255 [255.255.255.254/31]",
		"IQN.2004-10.com.example:a": "iqn.2004-10.com.example:a [iqn.2004-10.com.example:a]",
	} {
		if member, err := ParseMember("", typed); err != nil || fmt.Sprint(member.Text, " ", member.Clients) != want {
			t.Errorf("%q gave %v, %v; want %s", typed, member, err, want)
		}
	}
	for _, typed := range []string{
		"", "192.0.2.9-3", "192.0.2.9-", "192.0.2.9-300", "192.0.2.9-2001:db8::1", "node:a", "group:a", "nas-1",
	} {
		if member, err := ParseMember("", typed); CodeOf(err) != CodeInvalid {
			t.Errorf("%q gave %v, %v", typed, member, err)
		}
	}
}

// The networks of a range follow each other without a gap, from its first address to its last.
func FuzzParseMember(f *testing.F) {
	f.Add("10.0.0.1-10.255.3.254")
	f.Add("::1-fe00::5")
	f.Fuzz(func(t *testing.T, typed string) {
		member, err := ParseMember("", typed)
		first, last, isRange := strings.Cut(member.Text, "-")
		if err != nil || !isRange || member.Clients[0].IQN != "" {
			return
		}
		next := netip.MustParseAddr(first)
		for _, who := range member.Clients {
			if who.Network.Masked().Addr() != next {
				t.Fatalf("%q gave %v", typed, member.Clients)
			}
			next = lastAddress(who.Network).Next()
		}
		if next != netip.MustParseAddr(last).Next() {
			t.Fatalf("%q gave %v", typed, member.Clients)
		}
	})
}

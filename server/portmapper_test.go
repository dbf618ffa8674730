package server

import (
	"testing"

	"stowage.dev/stowage/test/require"
)

func TestThePortmappersDefaultFollowsNFS(t *testing.T) {
	for _, test := range []struct {
		flag      string
		nfs, want Address
		root      bool
	}{
		{nfs: ":2049", root: true, want: ":111"},
		{nfs: "[2001:db8::1]:2049", root: true, want: "[2001:db8::1]:111"},
		{nfs: ":2049"},
		{nfs: ":2050", root: true},
		{root: true},
		{flag: "off", nfs: ":2049", root: true},
		{flag: "192.0.2.1:111", nfs: ":2050", want: "192.0.2.1:111"},
	} {
		var portmapper PortmapperAddress
		if test.flag != "" {
			require.Equal(t, nil, portmapper.Set(test.flag))
		}
		if portmapper.complete(test.nfs, test.root); portmapper.Address != test.want {
			t.Errorf("%+v gave %q", test, portmapper.Address)
		}
	}
}

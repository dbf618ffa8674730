package access_test

import (
	"errors"
	"net/netip"
	"testing"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/gateway/access/accesstest"
	"stowage.dev/stowage/store/tree"
)

func TestAHiddenGrantAddsNothingToAMountByName(t *testing.T) {
	client := access.Client{Protocol: access.NFS4, Address: netip.MustParseAddrPort("192.0.2.11:700")}
	hidden := func(rights access.Rights) access.Grant {
		grant := network("192.0.2.11/32", rights)
		grant.Hidden, grant.PathSecret = true, "secret"
		return grant
	}
	writes, reads, squashed := access.Rights{}, access.Rights{ReadOnly: true}, access.Rights{RootSquash: true}
	for name, c := range map[string]struct {
		grants []access.Grant
		want   error
	}{
		"alone": {[]access.Grant{hidden(writes)}, access.ErrHidden},
		"in a read-only network": {
			[]access.Grant{hidden(writes), network("192.0.2.0/24", reads)}, access.ErrHidden,
		},
		"in a squashed network": {
			[]access.Grant{hidden(writes), network("192.0.2.0/24", squashed)}, access.ErrHidden,
		},
		"in a network like it":       {[]access.Grant{hidden(writes), network("192.0.2.0/24", writes)}, nil},
		"in a network that has more": {[]access.Grant{hidden(reads), network("192.0.2.0/24", writes)}, nil},
	} {
		volumes := accesstest.New(t)
		id := volumes.AddTree("data", func(e *access.Export) { e.Grants = c.grants }).ID
		_, byName := volumes.Table.Lookup(client, "data")
		byHandle := volumes.Table.ByID(id).Export().AdmitHandle(client, tree.RootHandle(id), nil)
		listed := len(volumes.Table.Listed(client)) == 1
		if !errors.Is(byName, c.want) || !errors.Is(byHandle, c.want) || listed != (c.want == nil) {
			t.Errorf("%s: by name %v, by handle %v, listed %v; want %v", name, byName, byHandle, listed, c.want)
		}
		if _, err := volumes.Table.Lookup(client, access.SecretPath(id, "secret")[1:]); err != nil {
			t.Errorf("%s: the secret path gave %v", name, err)
		}
	}
}

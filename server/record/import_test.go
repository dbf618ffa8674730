package record

import (
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store/pool"
)

// Whatever settings a manifest holds, an imported record can be stored and read back, and each of its grants names
// a client that a file volume can have.
func FuzzSettings(f *testing.F) {
	f.Add([]byte(`{"protocols":["nfs4","smb"],"smb_password":"x","labels":{"a":"b"},` +
		`"grants":[{"who":"node:a"},{"who":"::ffff:10.0.0.1"}]}`))
	f.Add([]byte(`{"grants":[{"who":"node:a","exclusive":true}],"nodes":[{"name":"a","addresses":["10.0.0.1",""]}]}`))
	f.Add([]byte(`{"grants":[{"who":"node:a"}],"nodes":[{"name":"a","addresses":["10.0.0.1"]}],` +
		`"source":{"volume":""}}`))
	f.Fuzz(func(t *testing.T, settings []byte) {
		imported, err := ImportVolume(pool.Manifest{
			Name: "db", Type: pool.File, SizeBytes: 1 << 20, Settings: settings,
		})
		if err != nil {
			return
		}
		row, err := imported.Encode("default")
		if err != nil {
			t.Fatal(err)
		}
		r, err := DecodeVolume(row)
		if err != nil {
			t.Fatal(err)
		}
		for _, grant := range r.Grants {
			if who, err := api.ParseWho("", grant.Who); err != nil || who.Node == "" && !who.Network.IsValid() {
				t.Fatalf("a grant of %+v has no network", r.Grants)
			}
		}
	})
}

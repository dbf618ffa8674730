package acl

import (
	"slices"
	"testing"
)

func TestOnlyValidACLsAreAccepted(t *testing.T) {
	with := func(entries ...Entry) []Entry { return append(FromMode(0o640), entries...) }
	mask, alice := Entry{Tag: Mask, Perm: Read}, Entry{User, 1001, All}
	list, err := New(with(mask, alice))
	if err != nil || list[1] != alice || list.Mode() != 0o640 {
		t.Errorf("got %v, %v", list, err)
	}
	for what, entries := range map[string][]Entry{
		"no mask":               with(alice),
		"a user twice":          with(mask, alice, alice),
		"two owners":            with(Entry{Tag: Owner}),
		"no owner":              FromMode(0)[1:],
		"two tags in one":       with(mask, Entry{Tag: User | Group}),
		"an unknown permission": with(mask, Entry{User, 1, 8}),
		"the undefined ID":      with(mask, Entry{User, 1<<32 - 1, Read}),
	} {
		if _, err := New(entries); err == nil {
			t.Errorf("an ACL with %s was accepted", what)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(FromMode(0o751).Encode())
	f.Add(append(FromMode(0), Entry{Tag: Mask}, Entry{Group, 7, Write}).Encode())
	f.Fuzz(func(t *testing.T, value []byte) {
		if list, err := Decode(value); err == nil {
			if again, err := Decode(list.Encode()); err != nil || !slices.Equal(list, again) {
				t.Errorf("%v came back as %v, %v", list, again, err)
			}
		}
	})
}

package ace

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"stowage.dev/stowage/store/acl"
)

// user is a caller. The file's owner is user 0 and its group is group 0.
type user struct{ uid, groups uint32 }

func (u user) in(gid uint32) bool { return u.groups&(1<<gid) != 0 }

func eachUser(visit func(user)) {
	for n := range uint32(4 * 8) {
		visit(user{n % 4, n / 4})
	}
}

// allowed is the algorithm of RFC 8881, 6.2.1.
func allowed(aces []ACE, u user, directory bool) acl.Perm {
	var granted, decided Mask
	for _, a := range aces {
		matches := a.Who.Tag == acl.Other || a.Who.Tag&(acl.Owner|acl.User) != 0 && a.Who.ID == u.uid ||
			a.Who.Tag&(acl.OwningGroup|acl.Group) != 0 && u.in(a.Who.ID)
		if matches && a.Flags&InheritOnly == 0 {
			if a.Type == Allow {
				granted |= a.Mask &^ decided
			}
			decided |= a.Mask
		}
	}
	return permOf(granted, directory)
}

var principals = []Who{
	{Tag: acl.Owner}, {Tag: acl.OwningGroup}, {Tag: acl.Other},
	{acl.User, 0}, {acl.User, 1}, {acl.User, 2}, {acl.Group, 0}, {acl.Group, 1}, {acl.Group, 2},
}

func TestNobodyGetsMoreThanWasAsked(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 3000 {
		directory := random.IntN(2) == 0
		aces := make([]ACE, random.IntN(7))
		for i := range aces {
			aces[i] = ACE{
				Type: Type(random.IntN(2)), Who: principals[random.IntN(len(principals))],
				Mask: Mask(random.Uint32()) & maskOf(acl.All, true),
			}
		}
		list, _, err := ToPOSIX(aces, directory)
		if err != nil {
			t.Fatal(aces, err)
		}
		eachUser(func(u user) {
			if got, asked := list.Grants(u.uid, u.in, 0, 0), allowed(aces, u, directory); got&^asked != 0 {
				t.Fatalf("%v became %v, which gives %v the permissions %o, and not %o", aces, list, u, got, asked)
			}
		})
	}
}

func TestAPOSIXACLKeepsItsEffectThereAndBack(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 1000 {
		entries := []acl.Entry{{Tag: acl.Mask, Perm: acl.Perm(1 + random.IntN(7))}}
		for i, who := range principals {
			if i < 3 || random.IntN(3) == 0 {
				entries = append(entries, acl.Entry{Tag: who.Tag, ID: who.ID, Perm: acl.Perm(random.IntN(8))})
			}
		}
		list, _ := acl.New(entries)
		aces := FromPOSIX(list, list, true)
		back, defaults, err := ToPOSIX(aces, true)
		if err != nil || !slices.Equal(back, defaults) {
			t.Fatalf("%v came back as %v and %v: %v", list, back, defaults, err)
		}
		eachUser(func(u user) {
			want := list.Grants(u.uid, u.in, 0, 0)
			if shown, kept := allowed(aces, u, true), back.Grants(u.uid, u.in, 0, 0); shown != want || kept != want {
				t.Fatalf("%v gives %v %o, but %v shows %o and %v keeps %o", list, u, want, aces, shown, back, kept)
			}
		})
	}
}

func TestWhatPOSIXCannotSayIsRefused(t *testing.T) {
	alice := Who{acl.User, 1}
	for what, a := range map[string]ACE{
		"an audit entry":             {Type: 2, Mask: ReadData, Who: alice},
		"no propagation":             {Allow, inherit | 0x4, ReadData, alice},
		"inheritance by files alone": {Allow, FileInherit, ReadData, alice},
		"inherit-only by nothing":    {Allow, InheritOnly, ReadData, alice},
		"a deny of deletion":         {Deny, 0, Delete | WriteData, alice},
		"a deny of reading the ACL":  {Deny, 0, ReadACL, alice},
		"an owner who can't chmod":   {Deny, 0, WriteACL, Who{Tag: acl.Owner}},
	} {
		if _, _, err := ToPOSIX([]ACE{a}, true); !errors.Is(err, ErrUnsupported) {
			t.Errorf("%s gave %v", what, err)
		}
	}
	if _, _, err := ToPOSIX([]ACE{{Allow, inherit, ReadData, alice}}, false); !errors.Is(err, ErrUnsupported) {
		t.Errorf("inheritance on a file gave %v", err)
	}
	var many []ACE
	for uid := range uint32(acl.MaxEntries - 3) {
		many = append(many, ACE{Who: Who{acl.User, uid}})
	}
	if _, _, err := ToPOSIX(many, false); !errors.Is(err, ErrTooLarge) {
		t.Errorf("too many entries gave %v", err)
	}
}

func TestOnlyTheOwnerInheritsWithoutAnEntry(t *testing.T) {
	aces := append(FromPOSIX(acl.FromMode(0o755), nil, true), ACE{Allow, inherit, ReadData, Who{acl.User, 1}})
	if _, defaults, err := ToPOSIX(aces, true); err != nil || defaults.Mode() != 0o740 ||
		defaults.Get(acl.OwningGroup) != 0 {
		t.Errorf("got %v, %v", defaults, err)
	}
}

package ace

import (
	"errors"
	"slices"

	"stowage.dev/stowage/store/acl"
)

// Why an ACL can't be stored.
var (
	ErrUnsupported = errors.New("a POSIX ACL cannot represent this ACL")
	ErrTooLarge    = errors.New("the ACL names too many users and groups")
)

// ToPOSIX returns the ACL and the default ACL that grant as much as aces do, or less where POSIX has no equivalent.
func ToPOSIX(aces []ACE, directory bool) (access, defaults acl.ACL, err error) {
	var own, inherited []ACE
	for _, a := range aces {
		if !representable(a, directory) {
			return nil, nil, ErrUnsupported
		}
		if a.Flags&InheritOnly == 0 {
			own = append(own, a)
		}
		if a.Flags&inherit != 0 {
			inherited = append(inherited, a)
		}
	}
	if access, err = evaluate(own, directory); err != nil || len(inherited) == 0 {
		return access, nil, err
	}
	// A default ACL must have an entry for the owner, and an empty one would lock users out of their own new files.
	if owner := (Who{Tag: acl.Owner}); !slices.ContainsFunc(inherited, func(a ACE) bool { return a.Who == owner }) {
		inherited = append(inherited, ACE{Mask: maskOf(access.Get(acl.Owner), directory), Who: owner})
	}
	defaults, err = evaluate(inherited, directory)
	return access, defaults, err
}

func representable(a ACE, directory bool) bool {
	inheritance := a.Flags & inherit
	switch {
	case a.Type > Deny, a.Flags&^(inherit|InheritOnly|IdentifierGroup) != 0:
		return false
	case inheritance != 0 && !directory, inheritance == 0 && a.Flags&InheritOnly != 0:
		return false
	case a.Type == Allow: // A default ACL applies to new files and new directories alike.
		return inheritance == 0 || inheritance == inherit
	case a.Mask&Delete != 0: // Only a file's directory decides who may delete it.
		return false
	case a.Mask&maskOf(acl.All, true) != 0: // Tools add the rights to attributes to every "read" or "write".
		return true
	}
	undeniable := ReadAttributes | ReadACL | ReadNamedAttrs | WriteNamedAttrs
	if a.Who.Tag == acl.Owner {
		undeniable |= ownersRights
	}
	return a.Mask&undeniable == 0
}

// evaluate gives each principal what every user to whom its POSIX entry could apply is certain to be allowed.
func evaluate(aces []ACE, directory bool) (acl.ACL, error) {
	principals := map[Who]bool{{Tag: acl.Owner}: true, {Tag: acl.OwningGroup}: true, {Tag: acl.Other}: true}
	for _, a := range aces {
		principals[a.Who] = true
	}
	if len(principals) >= acl.MaxEntries { // The mask is one more.
		return nil, ErrTooLarge
	}
	var entries []acl.Entry
	var mask, other acl.Perm
	for who := range principals {
		perm := permOf(certainlyAllowed(aces, who), directory)
		entries = append(entries, acl.Entry{Tag: who.Tag, ID: who.ID, Perm: perm})
		if who.Tag == acl.Other {
			other = perm
		} else if who.Tag != acl.Owner {
			mask |= perm
		}
	}
	if !acl.ACL(entries).Minimal() {
		if mask == 0 { // With an empty mask, Linux would treat the named users and groups as others.
			mask = other
		}
		entries = append(entries, acl.Entry{Tag: acl.Mask, Perm: mask})
	}
	return acl.New(entries)
}

// certainlyAllowed counts an ALLOW that is certain to match the users of who's POSIX entry, and a DENY that could.
func certainlyAllowed(aces []ACE, who Who) (allowed Mask) {
	var denied Mask
	grantedTo := map[Who]Mask{}
	for _, a := range aces {
		matches := a.Who == who || a.Who.Tag == acl.Other
		switch {
		case a.Type == Allow && matches:
			allowed |= a.Mask &^ denied
		case a.Type == Allow && couldMatch(a.Who, who):
			grantedTo[a.Who] |= a.Mask
		case a.Type == Deny && (matches || couldMatch(a.Who, who)):
			denied |= a.Mask &^ grantedTo[a.Who] // A DENY comes too late for what its principal already has.
		}
	}
	return allowed
}

// couldMatch reports whether an ACE for one principal can apply to a user who gets the POSIX entry of another.
func couldMatch(ace, entry Who) bool {
	switch ace.Tag {
	case acl.User:
		return entry.Tag == acl.Owner
	case acl.OwningGroup, acl.Group:
		return entry.Tag != acl.Other
	}
	return false
}

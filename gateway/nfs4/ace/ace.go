// Package ace translates between NFSv4 ACLs (RFC 8881, section 6) and POSIX ACLs. It has no state.
//
// It follows the mapping of Linux's nfsd (fs/nfsd/nfs4acl.c). An NFSv4 ACL can say more than a
// POSIX one. Where nfsd would then grant more than the ACL asks for, this package grants less or refuses the ACL.
package ace

import (
	"stowage.dev/stowage/store/acl"
)

// Type is acetype4.
type Type uint32

// The types that can be stored.
const (
	Allow Type = 0
	Deny  Type = 1
)

// Flags is aceflag4.
type Flags uint32

// The flags that can be stored.
const (
	FileInherit      Flags = 0x01
	DirectoryInherit Flags = 0x02
	InheritOnly      Flags = 0x08
	IdentifierGroup  Flags = 0x40

	inherit = FileInherit | DirectoryInherit
)

// Mask is acemask4.
type Mask uint32

// The permissions.
const (
	ReadData        Mask = 0x00001
	WriteData       Mask = 0x00002
	AppendData      Mask = 0x00004
	ReadNamedAttrs  Mask = 0x00008
	WriteNamedAttrs Mask = 0x00010
	Execute         Mask = 0x00020
	DeleteChild     Mask = 0x00040
	ReadAttributes  Mask = 0x00080
	WriteAttributes Mask = 0x00100
	Delete          Mask = 0x10000
	ReadACL         Mask = 0x20000
	WriteACL        Mask = 0x40000
	Synchronize     Mask = 0x100000

	// POSIX gives these to everyone, and to the owner, whatever the ACL says.
	everyonesRights = ReadAttributes | ReadACL | Synchronize
	ownersRights    = WriteAttributes | WriteACL
)

// Who is the principal of an ACE, in POSIX terms: [acl.Owner] is OWNER@, [acl.OwningGroup] is GROUP@ and [acl.Other] is
// EVERYONE@. Unlike POSIX's other, EVERYONE@ includes the owner and every group.
type Who struct {
	Tag acl.Tag
	ID  uint32 // Of an [acl.User] or an [acl.Group].
}

// ACE is nfsace4.
type ACE struct {
	Type  Type
	Flags Flags
	Mask  Mask
	Who   Who
}

// maskOf returns the NFSv4 permissions that make up POSIX ones.
func maskOf(perm acl.Perm, directory bool) (mask Mask) {
	if perm&acl.Read != 0 {
		mask |= ReadData
	}
	if perm&acl.Write != 0 {
		mask |= WriteData | AppendData
		if directory {
			mask |= DeleteChild
		}
	}
	if perm&acl.Execute != 0 {
		mask |= Execute
	}
	return mask
}

// permOf returns the POSIX permissions of which mask has every part.
func permOf(mask Mask, directory bool) (perm acl.Perm) {
	for _, bit := range [...]acl.Perm{acl.Read, acl.Write, acl.Execute} {
		if parts := maskOf(bit, directory); mask&parts == parts {
			perm |= bit
		}
	}
	return perm
}

// FromPOSIX returns the ACEs that have the effect of a file's ACL and, for a directory, of its default ACL.
func FromPOSIX(access, defaults acl.ACL, directory bool) []ACE {
	return append(translate(access, 0, directory), translate(defaults, inherit|InheritOnly, directory)...)
}

// translate converts one ACL. POSIX stops at the first class that matches a user, whereas NFSv4 adds up all entries.
// So each entry also needs a DENY of what it lacks and a later class has.
func translate(list acl.ACL, flags Flags, directory bool) (aces []ACE) {
	mask := list.Get(acl.Mask)
	effective := func(e acl.Entry) acl.Perm {
		if e.Tag == acl.Owner || e.Tag == acl.Other {
			return e.Perm
		}
		return e.Perm & mask
	}
	// The classes in the order that they are checked. A user can be in several groups, and has the rights of them all.
	classes := [...]acl.Tag{acl.Owner, acl.User, acl.OwningGroup | acl.Group, acl.Other}
	for _, class := range classes {
		var later acl.Perm
		for _, e := range list {
			if e.Tag != acl.Mask && e.Tag > class {
				later |= effective(e)
			}
		}
		var deferred []ACE
		for _, e := range list {
			if e.Tag&class == 0 {
				continue
			}
			allow := ACE{Allow, flags, maskOf(effective(e), directory) | everyonesRights, Who{e.Tag, e.ID}}
			switch e.Tag {
			case acl.Owner:
				allow.Mask |= ownersRights
			case acl.Group:
				allow.Flags |= IdentifierGroup
			}
			deny := ACE{Deny, allow.Flags, maskOf(later&^effective(e), directory), allow.Who}
			switch {
			case deny.Mask == 0:
			case class&acl.Group != 0:
				deferred = append(deferred, deny)
			default:
				aces = append(aces, deny)
			}
			aces = append(aces, allow)
		}
		aces = append(aces, deferred...)
	}
	return aces
}

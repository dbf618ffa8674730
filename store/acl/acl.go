// Package acl represents POSIX access control lists, as acl(5) describes and Linux stores them. It has no state.
package acl

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"

	"golang.org/x/sys/unix"
)

// The extended attributes in which Linux keeps a file's ACL, and a directory's default ACL.
const (
	AccessXattr  = "system.posix_acl_access"
	DefaultXattr = "system.posix_acl_default"
)

// MaxEntries limits one ACL. It is the limit of NFSv3; many filesystems hold fewer.
const MaxEntries = 1024

// Tag says to whom an entry applies. The values are those of Linux and of NFSv3.
type Tag uint16

// The tags, in the order that an ACL has them.
const (
	Owner Tag = 1 << iota
	User
	OwningGroup
	Group
	Mask // Limits what the User, OwningGroup and Group entries grant.
	Other
)

// Perm is a set of permissions, as in one digit of a mode.
type Perm uint16

// The permissions.
const (
	Execute Perm = 1 << iota
	Write
	Read

	All = Read | Write | Execute
)

// Entry is one line of an ACL.
type Entry struct {
	Tag  Tag
	ID   uint32 // Zero unless the tag is User or Group.
	Perm Perm
}

// Named reports whether the entry is for a user or a group with an ID.
func (e Entry) Named() bool { return e.Tag == User || e.Tag == Group }

func compare(a, b Entry) int { return cmp.Or(cmp.Compare(a.Tag, b.Tag), cmp.Compare(a.ID, b.ID)) }

// ACL is a list of entries, sorted by tag and ID. An empty one stands for no ACL.
type ACL []Entry

// New sorts entries into an ACL. It returns EINVAL unless they are valid by the rules of acl(5), or there are none.
func New(entries []Entry) (ACL, error) {
	if len(entries) == 0 {
		return nil, nil
	}
	slices.SortFunc(entries, compare)
	var tags Tag
	for i, e := range entries {
		knownTag := e.Tag != 0 && e.Tag <= Other && e.Tag&(e.Tag-1) == 0
		validID := e.ID == 0 || e.Named() && e.ID != math.MaxUint32
		if !knownTag || !validID || e.Perm > All || i > 0 && compare(entries[i-1], e) == 0 {
			return nil, unix.EINVAL
		}
		tags |= e.Tag
	}
	required := Owner | OwningGroup | Other
	if tags&(User|Group) != 0 {
		required |= Mask
	}
	if tags&required != required {
		return nil, unix.EINVAL
	}
	return entries, nil
}

// FromMode returns the ACL of a file that has only a mode.
func FromMode(mode uint32) ACL {
	return ACL{
		{Tag: Owner, Perm: Perm(mode>>6) & All}, {Tag: OwningGroup, Perm: Perm(mode>>3) & All},
		{Tag: Other, Perm: Perm(mode) & All},
	}
}

// Minimal reports whether a mode says all that the ACL does.
func (a ACL) Minimal() bool { return len(a) == 3 }

// Get returns the permissions of the first entry with this tag. An ACL without a mask masks nothing.
func (a ACL) Get(tag Tag) Perm {
	if i := slices.IndexFunc(a, func(e Entry) bool { return e.Tag == tag }); i >= 0 {
		return a[i].Perm
	}
	if tag == Mask {
		return All
	}
	return 0
}

// Mode returns the permission bits that a file with this ACL has.
func (a ACL) Mode() uint32 {
	group := Mask
	if a.Minimal() {
		group = OwningGroup
	}
	return uint32(a.Get(Owner)<<6 | a.Get(group)<<3 | a.Get(Other))
}

// Grants returns each permission that Linux gives to an unprivileged user, on a file with this ACL, owner and group.
func (a ACL) Grants(uid uint32, inGroup func(gid uint32) bool, owner, group uint32) Perm {
	if uid == owner {
		return a.Get(Owner)
	}
	mask := a.Get(Mask)
	var byGroups Perm
	var matched bool
	for _, e := range a {
		switch {
		case e.Named() && mask == 0: // Linux does not read the ACL of a file whose mode gives its group nothing.
		case e.Tag == User && e.ID == uid:
			return e.Perm & mask
		case e.Tag == OwningGroup && inGroup(group), e.Tag == Group && inGroup(e.ID):
			byGroups, matched = byGroups|e.Perm, true
		}
	}
	if matched {
		return byGroups & mask
	}
	return a.Get(Other)
}

// The extended attribute is a version, and then the tag, the permissions and the ID of each entry, all little-endian.
const (
	xattrVersion = 2
	headerBytes  = 4
	entryBytes   = 8
)

// Encode returns the ACL as the value of its extended attribute.
func (a ACL) Encode() []byte {
	value := binary.LittleEndian.AppendUint32(nil, xattrVersion)
	for _, e := range a {
		if !e.Named() {
			e.ID = math.MaxUint32
		}
		value = binary.LittleEndian.AppendUint16(value, uint16(e.Tag))
		value = binary.LittleEndian.AppendUint16(value, uint16(e.Perm))
		value = binary.LittleEndian.AppendUint32(value, e.ID)
	}
	return value
}

// Decode parses the value of an ACL's extended attribute, or returns EINVAL.
func Decode(value []byte) (ACL, error) {
	if len(value)%entryBytes != headerBytes || binary.LittleEndian.Uint32(value) != xattrVersion {
		return nil, unix.EINVAL
	}
	var entries []Entry
	for field := range slices.Chunk(value[headerBytes:], entryBytes) {
		e := Entry{Tag: Tag(binary.LittleEndian.Uint16(field)), Perm: Perm(binary.LittleEndian.Uint16(field[2:]))}
		if e.Named() {
			e.ID = binary.LittleEndian.Uint32(field[4:])
		}
		entries = append(entries, e)
	}
	return New(entries)
}

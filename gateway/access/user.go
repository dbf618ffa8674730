package access

import (
	"encoding/binary"
	"slices"
	"unicode/utf16"

	"golang.org/x/crypto/md4" //nolint:staticcheck // NTLM is defined with it.
)

// User is a person who signs in over SMB. It never changes once a gateway has it.
type User struct {
	Name   string   `json:"name"`
	UID    uint32   `json:"uid"`
	GID    uint32   `json:"gid"`
	Groups []uint32 `json:"groups,omitempty"` // The supplementary GIDs, in order.
	NTHash []byte   `json:"nt_hash"`          // From [NTHash]. It is enough to sign in with, so it is a secret.
}

// InGroup reports whether gid is the user's primary group or a supplementary one.
func (u User) InGroup(gid uint32) bool { return u.GID == gid || slices.Contains(u.Groups, gid) }

// Equal reports whether two users have the same name, IDs and password.
func (u User) Equal(other User) bool {
	return u.Name == other.Name && u.UID == other.UID && u.GID == other.GID &&
		slices.Equal(u.Groups, other.Groups) && slices.Equal(u.NTHash, other.NTHash)
}

// NTHash is NTOWFv1 of MS-NLMP, section 3.3.1.
func NTHash(password string) []byte {
	hash := md4.New()
	_ = binary.Write(hash, binary.LittleEndian, utf16.Encode([]rune(password))) // Writing to a hash never fails.
	return hash.Sum(nil)
}

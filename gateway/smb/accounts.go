package smb

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strings"
	"unicode/utf16"

	"golang.org/x/crypto/md4" //nolint:staticcheck // NTLM is defined with it.

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/store/tree"
)

// smbd sees these accounts through nss_wrapper, and none of the host's. A volume's user is only for logging in: Samba
// then accesses files as ownerUser or squashedUser.
const (
	ownerUser    = "root"   // The user that Stowage runs as.
	squashedUser = "nobody" // Also the user that Stowage runs as, unless that is root.

	// Each volume's user gets a uid above firstUID, because Samba tells users apart by their uid.
	firstUID = 1 << 29
)

func (g *Gateway) setAccountLocked(s *share, account access.Share) {
	if s.account != account {
		s.account, g.accountsStale = account, true
	}
}

func (g *Gateway) writeAccountsLocked() error {
	var passwd, group, secrets strings.Builder
	account := func(name string, uid, gid int) {
		fmt.Fprintf(&passwd, "%s:x:%d:%d::/nonexistent:/bin/false\n", name, uid, gid)
	}
	uid, gid := os.Geteuid(), os.Getegid()
	account(ownerUser, uid, gid)
	fmt.Fprintf(&group, "%s:x:%d:\n", ownerUser, gid)
	if uid == 0 {
		uid, gid = tree.Nobody, tree.Nobody
	}
	account(squashedUser, uid, gid)
	fmt.Fprintf(&group, "%s:x:%d:\n", squashedUser, gid)

	for _, s := range g.shares {
		account(s.account.User, int(s.uid), gid)
		// smbpasswd(5): no LAN Manager hash; an ordinary user, whose password never expires.
		fmt.Fprintf(&secrets, "%s:%d:%s:%X:[UX         ]:LCT-00000001:\n",
			s.account.User, s.uid, strings.Repeat("X", 32), ntHash(s.account.Password))
	}
	err := errors.Join(
		g.dir.write(g.dir.path("passwd"), passwd.String(), 0o644),
		g.dir.write(g.dir.path("group"), group.String(), 0o644),
		g.dir.write(g.dir.path("private", "smbpasswd"), secrets.String(), 0o600),
	)
	g.accountsStale = err != nil
	return err
}

// ntHash is NTOWFv1 of MS-NLMP, section 3.3.1.
func ntHash(password string) []byte {
	hash := md4.New()
	_ = binary.Write(hash, binary.LittleEndian, utf16.Encode([]rune(password))) // Writing to a hash never fails.
	return hash.Sum(nil)
}

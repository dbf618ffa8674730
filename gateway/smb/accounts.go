package smb

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/store/tree"
)

// smbd sees its accounts through nss_wrapper, and none of the host's. A user accesses files with its own IDs. A
// volume's account is only for logging in: Samba then accesses files as ownerUser or squashedUser.
const (
	ownerUser    = "root"   // The user that Stowage runs as.
	squashedUser = "nobody" // Also the user that Stowage runs as, unless that is root.

	// Each volume's account gets a UID above firstUID, which is the highest that a user can have, because Samba tells
	// accounts apart by their UIDs.
	firstUID = 2_100_000_000

	// nobodySID matches no account. It keeps `valid users` from being empty, which would admit everybody.
	nobodySID = "S-1-0-0"
)

// login is a volume's own account. A private volume has the zero value.
type login struct{ user, password string }

func (g *Gateway) setAccountLocked(s *share, settings *access.Share) {
	account := login{settings.User, settings.Password}
	if settings.Private() {
		account = login{}
	}
	if s.account != account {
		s.account, g.accountsStale = account, true
	}
}

// validUsersLocked returns who may connect to a share, in the form of smb.conf. Users and groups are given by their
// SIDs, because Samba would also look a name up among its own, such as "users" and "everyone".
func (g *Gateway) validUsersLocked(settings *access.Share) string {
	if !settings.Private() {
		return settings.User
	}
	sids := []string{nobodySID}
	for _, name := range settings.Users {
		if user, known := g.users[name]; known {
			sids = append(sids, fmt.Sprint("S-1-22-1-", user.UID))
		}
	}
	for _, gid := range settings.Groups {
		sids = append(sids, fmt.Sprint("S-1-22-2-", gid))
	}
	return strings.Join(sids, " ")
}

// admitsFewer reports whether next no longer names someone whom old does. The old share may be nil.
func admitsFewer(old, next *access.Share) bool {
	return old != nil && (!containsAll(next.Users, old.Users) || !containsAll(next.Groups, old.Groups))
}

func containsAll[T comparable](list, wanted []T) bool {
	return !slices.ContainsFunc(wanted, func(item T) bool { return !slices.Contains(list, item) })
}

// writeAccountsLocked writes the account files. If that fails, it removes the passwords, so that no outdated one stays
// in force.
func (g *Gateway) writeAccountsLocked() error {
	var passwd, group, secrets strings.Builder
	account := func(name string, uid, gid uint32, ntHash []byte) {
		fmt.Fprintf(&passwd, "%s:x:%d:%d::/nonexistent:/bin/false\n", name, uid, gid)
		if ntHash != nil {
			// smbpasswd(5): no LAN Manager hash; an ordinary user, whose password never expires.
			fmt.Fprintf(&secrets, "%s:%d:%s:%X:[UX         ]:LCT-00000001:\n",
				name, uid, strings.Repeat("X", 32), ntHash)
		}
	}
	uid, gid := uint32(os.Geteuid()), uint32(os.Getegid())
	account(ownerUser, uid, gid, nil)
	fmt.Fprintf(&group, "%s:x:%d:\n", ownerUser, gid)
	if uid == 0 {
		uid, gid = tree.Nobody, tree.Nobody
	}
	account(squashedUser, uid, gid, nil)
	fmt.Fprintf(&group, "%s:x:%d:\n", squashedUser, gid)

	for _, s := range g.shares {
		if s.account.user != "" {
			account(s.account.user, s.uid, gid, access.NTHash(s.account.password))
		}
	}
	members := map[uint32][]string{}
	for _, user := range g.users {
		account(user.Name, user.UID, user.GID, user.NTHash)
		for _, gid := range append([]uint32{user.GID}, user.Groups...) {
			members[gid] = append(members[gid], user.Name)
		}
	}
	for gid, names := range members { // A group is named by its number, which no user's name can be.
		fmt.Fprintf(&group, "%d:x:%[1]d:%s\n", gid, strings.Join(slices.Compact(names), ","))
	}
	secretsPath := g.dir.path("private", "smbpasswd")
	err := errors.Join(
		g.dir.write(g.dir.path("passwd"), passwd.String(), 0o644),
		g.dir.write(g.dir.path("group"), group.String(), 0o644),
		g.dir.write(secretsPath, secrets.String(), 0o600),
	)
	if g.accountsStale = err != nil; err != nil {
		_ = os.Remove(secretsPath)
	}
	return err
}

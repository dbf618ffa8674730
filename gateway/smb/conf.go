package smb

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/tree"
)

// plainName matches the names that are safe to write into smb.conf. The rules for volume names are stricter.
var plainName = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]*$`)

func checkNames(export *access.Export) error {
	reserved := []string{"global", "globals", "homes", "printers"}
	if !plainName.MatchString(export.Name) || slices.Contains(reserved, export.Name) {
		return fmt.Errorf("%q cannot be the name of an SMB share; choose another", export.Name)
	}
	if export.Share.Private() {
		return nil
	}
	if user := export.Share.User; !plainName.MatchString(user) || user == ownerUser || user == squashedUser {
		return fmt.Errorf("%q cannot be the name of an SMB user", user)
	}
	return nil
}

// globalConf is a format string that takes the state directory, the port and the unprivileged user. smbd must not
// start Samba's RPC helper, which would outlive it: see rpc.go.
const globalConf = `# Written by Stowage at each start of smbd.
[global]
server role = standalone server
server string = Stowage
netbios name = STOWAGE
interfaces = 127.0.0.1/8
bind interfaces only = yes
smb ports = %[2]d
disable netbios = yes
multicast dns register = no
server multi channel support = no
deadtime = 0

server min protocol = SMB3_00
server signing = mandatory
ntlm auth = ntlmv2-only
map to guest = never
restrict anonymous = 2
guest account = %[3]s
passdb backend = smbpasswd
smb passwd file = %[1]s/private/smbpasswd

private dir = %[1]s/private
binddns dir = %[1]s/private
state directory = %[1]s/samba
cache directory = %[1]s/samba
lock directory = %[1]s/samba
pid directory = %[1]s/samba
ncalrpc dir = %[1]s/pipes/all
winbindd socket directory = %[1]s/samba/winbindd
log level = 0 auth_audit:2
enable core files = no

rpc start on demand helpers = no
load printers = no
disable spoolss = yes
printcap name = /dev/null
host msdfs = no
usershare max shares = 0

wide links = no
hide special files = yes
strict sync = yes
acl allow execute always = yes

# A Mac must not replace the modes that the share gives. Files named ._* that other clients made stay visible.
fruit:nfs_aces = no
fruit:veto_appledouble = no
`

// smbdConf is a format string that takes the state directory, and follows the global settings.
const smbdConf = `external_rpc_pipe:socket_dir = %[1]s/pipes
include = %[1]s/clients/%%I.conf
`

// writeSection writes one share for one client. It always writes every parameter, because a process that has the share
// open keeps the old value of one that is left out.
func (f stateDir) writeSection(text *strings.Builder, id store.ID, o section) {
	set := func(name, value string) { fmt.Fprintf(text, "%s = %s\n", name, value) }
	choose := func(name string, condition bool, then, otherwise string) {
		if !condition {
			then = otherwise
		}
		set(name, then)
	}
	flag := func(name string, condition bool) { choose(name, condition, "yes", "no") }
	hook := fmt.Sprintf("/bin/sh '%s' %%d %%I %s", f.path("hook"), id)

	fmt.Fprintf(text, "[%s]\n", o.name)
	set("path", f.path("shares", id.String()))
	set("valid users", o.validUsers)
	set("force user", o.forcedUser)
	// A user's new files are for its group, or follow their directory's default ACL. Other volumes' are for all.
	private := o.forcedUser == ""
	// Samba grants GENERIC_ALL only to a user who has rwx, so a new file gets its owner's x from the archive bit.
	flag("map archive", private)
	choose("create mask", private, "0760", "0666")
	choose("directory mask", private, "0770", "0777")
	choose("force create mode", private, "0000", "0666")
	choose("force directory mode", private, "0000", "0777")
	flag("inherit acls", private)
	flag("read only", o.readOnly)
	choose("server smb encrypt", o.encrypt, "required", "if_required")
	set("root preexec", hook+" "+o.token)
	flag("root preexec close", true)
	set("root postexec", hook)

	// With an oplock or a lease, a client would cache data and locks where NFS can't see them.
	flag("oplocks", !o.withNFS)
	flag("level2 oplocks", !o.withNFS)
	flag("posix locking", o.capabilities.Locks)
	flag("ea support", o.capabilities.Xattrs)
	flag("store dos attributes", o.capabilities.Xattrs)

	set("vfs objects", o.vfsModules())
	set("catia:mappings", nameMappings)
	flag("fruit:time machine", o.timeMachine) // It takes its size from the free space below.

	set("shadow:snapdir", filepath.Join(f.snapshots(id), byTimeName))
	set("shadow:snapsharepath", dataName)
	// Samba lists the mount point of the snapshots, and can't be told to hide it. It can show it as empty, which keeps
	// programs that walk the share out of the snapshots.
	choose("dont descend", o.snapshotsInRoot, tree.SnapshotsName, "")

	// Under a project quota, statfs shows the volume's size.
	choose("dfree command", o.capabilities.ProjectQuota, "", f.path("space", id.String()))
}

package exports

import (
	"stowage.dev/stowage/api"
	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/server/record"
)

// shareOf returns a volume's SMB settings.
func shareOf(r *record.Volume) *access.Share {
	share := &access.Share{Encrypt: r.SMBEncrypt, TimeMachine: r.TimeMachine, NativeNames: r.SMBNativeNames}
	if !r.Private() {
		share.User, share.Password = r.SMBUser(), r.SMBPassword
	}
	for _, entry := range r.SMBUsers {
		if gid, isGroup := api.SMBGroup(entry); isGroup {
			share.Groups = append(share.Groups, gid)
		} else {
			share.Users = append(share.Users, entry)
		}
	}
	return share
}

package record

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
)

const nodeSecretBytes = 16

// NodeSecret returns the secret part of the NFS path by which a node may mount the volume. Each new grant has a new
// secret, because a pod can read the path of its own mount.
//
// predatesSecrets is true for a grant that was made by a release without secret paths. The node may then still have
// mounts that it made by the volume's name.
func (r *Volume) NodeSecret(who string) (secret string, predatesSecrets bool) {
	if len(r.HandleKey) == 0 { // Only a file volume has one.
		return "", false
	}
	salt := r.NodeSalts[who]
	mac := hmac.New(sha256.New, r.HandleKey)
	mac.Write([]byte("NFS path\x00" + who + "\x00" + salt))
	return hex.EncodeToString(mac.Sum(nil)[:nodeSecretBytes]), salt == ""
}

// renewNodeSecret gives a new grant to a node its salt, and drops the salts of grants that are gone.
func (r *Volume) renewNodeSecret(who string) {
	if len(r.HandleKey) == 0 {
		return
	}
	salts := map[string]string{}
	for _, grant := range r.Grants {
		if salt := r.NodeSalts[grant.Who]; salt != "" {
			salts[grant.Who] = salt
		}
	}
	salts[who] = rand.Text()
	r.NodeSalts = salts
}

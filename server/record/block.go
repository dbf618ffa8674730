package record

import (
	"crypto/rand"
	"encoding/base64"
	"slices"
	"unicode"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/nodes"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/store/pool"
)

// block is the [Kind] of a disk: an image file that is served over iSCSI.
type block struct{}

func (block) Type() api.VolumeType { return api.TypeBlock }

func (block) Capabilities() Capabilities { return Capabilities{Initiators: true, CheapEstimates: true} }

func (block) Init(r *Volume) { r.Content = api.ContentBlank }

func (block) SetInodeLimit(*Volume, int64) error {
	return report.Invalid("inode_limit", "a block volume has no inode limit; leave it out")
}

func (block) SetCacheMode(r *Volume, typed api.CacheMode) error {
	mode, err := api.CleanCacheMode(typed)
	r.Writeback = mode == api.CacheWriteback
	return err
}

func (block) EnableCHAP(r *Volume) error {
	id := r.ID.String()
	r.CHAP = &api.CHAP{User: id, Secret: newCHAPSecret(), TargetUser: "stowage-" + id, TargetSecret: newCHAPSecret()}
	return nil
}

// newCHAPSecret fills the 16 characters that Windows allows. The first is a letter, so that no program takes the
// secret for an option or a number.
func newCHAPSecret() string {
	for {
		var random [12]byte
		rand.Read(random[:])
		if secret := base64.RawURLEncoding.EncodeToString(random[:]); unicode.IsLetter(rune(secret[0])) {
			return secret
		}
	}
}

func (block) CheckOwnership(r *Volume, field string) error {
	return report.Invalid(field,
		"volume %q is a block volume, and only a file volume has users, an owner or a mode; leave them out", r.Name)
}

func (block) NodeIQN(r *Volume, node nodes.Identity) (string, error) {
	if node.IQN == "" {
		return "", api.Errorf(api.CodePrecondition, "volume %q is a disk, and node %q has no initiator name; install "+
			"open-iscsi (Debian) or iscsi-initiator-utils (RHEL) there", r.Name, node.Name)
	}
	return node.IQN, nil
}

func (block) CheckFormat(*Volume) error { return nil }

func (block) AdoptedSize(name string, found pool.Adoptable, requestedBytes int64) (int64, error) {
	if requestedBytes != 0 && requestedBytes != found.SizeBytes {
		return 0, report.Invalid("size_bytes",
			"volume %q: the image has %d bytes; leave the size out, and resize it afterwards", name, found.SizeBytes)
	}
	return found.SizeBytes, nil
}

func (block) Adopt(r *Volume, path string) { r.AdoptedPath, r.Content = path, api.ContentWritten }

func (block) Resized(_, _ *Volume, _ pool.Usage) {}

func (block) SizeMethod(*Volume) api.SizeMethod { return api.SizeByImage }

func (block) MinCloneBytes(sizeBytes, _, _ int64) int64 { return sizeBytes }

// CheckRestore accepts every snapshot, because a disk never shrinks.
func (block) CheckRestore(*Volume, *Snapshot) error { return nil }

func (block) Restored(r *Volume) {
	r.Content = api.ContentWritten
	r.Pending |= PendingManifest
}

func (block) Promoted(r, source *Volume, _ int64) { r.Writeback = source.Writeback }

func (block) checkClient(*Volume, string, api.Who) error { return nil }

// importedContent errs on the side of "written", because a node formats a disk that it believes to be blank.
func (block) importedContent(claimed api.Content, trusted ...api.Content) api.Content {
	if slices.Contains(trusted, claimed) {
		return claimed
	}
	return api.ContentWritten
}

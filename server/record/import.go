package record

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store/pool"
)

// ImportVolume returns the record for a manifest that was found on a pool. It validates the manifest as it would a
// request, because any program may have written it.
func ImportVolume(manifest pool.Manifest) (Volume, error) {
	r := Volume{Manifest: manifest, State: api.StateReady}
	if err := json.Unmarshal(manifest.Settings, &r.VolumeSettings); err != nil {
		return r, fmt.Errorf("its settings are damaged: %w", err)
	}
	var errs [4]error
	r.Name, errs[0] = api.CleanName("volume", "name", r.Name)
	r.Labels, errs[1] = CleanLabels(r.Labels)
	r.Protocols, errs[2] = api.CleanProtocols(r.Kind().Type(), r.Protocols)
	switch {
	case r.SizeBytes > api.MaxVolumeBytes:
		errs[3] = fmt.Errorf("its size is %d bytes", r.SizeBytes)
	case r.CHAP != nil && (r.CHAP.User == "" || r.CHAP.Secret == ""):
		errs[3] = errors.New("its CHAP secret is damaged")
	case r.Serves(api.ProtocolSMB) && !r.Private() && (r.SMBPassword == "" || !api.IsOneLine(r.SMBPassword)):
		errs[3] = errors.New("its SMB password is damaged")
	case r.Serves(api.ProtocolSMB):
		errs[3] = CheckShareName(r.Name, "name")
	}
	ownership, err := r.Clean()
	if err != nil {
		return r, err
	}
	r.SetOwnership(ownership)
	saved, salts, content := r.Grants, r.NodeSalts, r.Content
	r.Grants = nil
	for _, grant := range saved {
		if _, err := r.Allow("grants", grant); err != nil {
			return r, err
		}
	}
	r.NodeSalts = salts
	r.Content = r.Kind().importedContent(content, api.ContentBlank, api.ContentFormatting)
	if r.Trashed() {
		r.State = api.StateDeleted
		r.DropNodeGrants()
	}
	return r, errors.Join(append(errs[:], r.Replication.validate())...)
}

// ImportSnapshot is [ImportVolume] for a snapshot.
func ImportSnapshot(manifest pool.Snapshot) (r Snapshot, err error) {
	r = Snapshot{Snapshot: manifest, State: api.StateReady}
	if err := json.Unmarshal(manifest.Settings, &r.SnapshotSettings); err != nil {
		return r, fmt.Errorf("its settings are damaged: %w", err)
	}
	if r.Name, err = api.CleanName("snapshot", "name", r.Name); err != nil {
		return r, err
	}
	if r.VolumeName, err = api.CleanName("volume", "name", r.VolumeName); err != nil {
		return r, err
	}
	if r.Security.Ownership, err = r.Security.Clean(); err != nil {
		return r, err
	}
	r.Content = KindOf(r.Type).importedContent(r.Content, api.ContentBlank)
	r.Labels, err = CleanLabels(r.Labels)
	return r, err
}

// IsManifestLost reports whether err says that a manifest is damaged or missing, and not that a volume's data is.
func IsManifestLost(err error) bool {
	return errors.Is(err, pool.ErrDamaged) || errors.Is(err, fs.ErrNotExist)
}

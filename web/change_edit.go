package web

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"stowage.dev/stowage/api"
)

func (s *Site) editVolume(v *visit) (*form, error) {
	volume, err := s.volumeOf(v)
	var labels strings.Builder
	for _, key := range slices.Sorted(maps.Keys(volume.Labels)) {
		fmt.Fprintf(&labels, "%s=%s\n", key, volume.Labels[key])
	}
	fields := []*field{labelsField(labels.String())}
	if volume.Type == api.TypeFile {
		encrypt := &field{
			Name: "smb_encrypt", Label: "SMB", Kind: checkboxField, Choices: []choice{{"on", "Require encryption"}},
		}
		if volume.SMB != nil && volume.SMB.Encrypt {
			encrypt.Values = []string{"on"}
		}
		fields = append(fields, protocolsField(volume.Protocols...), encrypt, &field{
			Name: "inode_limit", Label: "Maximum number of files and directories", Kind: textField,
			Hint: fmt.Sprintf("It stays at %d if left empty.", volume.InodeLimit),
		})
	}
	return (&form{
		Title: "Edit " + volume.Name, Submit: "Save", Back: volumePath(volume), Fields: fields,
		apply: func(f *form) (notice, error) {
			update, err := f.update(volume)
			if err == nil {
				_, err = s.config.Storage.Volumes.Update(v.ctx, volume.ID, update)
			}
			return noticef("Volume “%s” is saved.", volume.Name), err
		},
	}).edits(fmt.Sprintf("volume %q", volume.Name), strconv.FormatInt(volume.InodeLimit, 10)), err
}

// update reads the form of editVolume.
func (f *form) update(volume api.Volume) (api.UpdateVolume, error) {
	labels, err := f.labels()
	// The form trims the spaces around a value. Keep a stored value that differs only in those.
	for key, value := range labels {
		if old := volume.Labels[key]; trimPasted(old) == value {
			labels[key] = old
		}
	}
	update := api.UpdateVolume{Labels: &labels}
	if err != nil || volume.Type != api.TypeFile {
		return update, err
	}
	if update.Protocols, err = f.protocols(); err != nil {
		return update, err
	}
	if slices.Contains(update.Protocols, api.ProtocolSMB) {
		update.SMBEncrypt = new(f.field("smb_encrypt").Has("on"))
	}
	if text := f.text("inode_limit"); text != "" {
		limit, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			return update, api.Errorf(api.CodeInvalid, "%.40q is not a whole number; write it like 5000000",
				text).At("inode_limit")
		}
		update.InodeLimit = &limit
	}
	return update, nil
}

package web

import (
	"cmp"
	"strconv"

	"stowage.dev/stowage/api"
)

func ioLimitFields(limits api.IOLimits) []*field {
	const hint = "Leave it empty for no limit. SMB and direct access to Lustre are not limited."
	iops := &field{Name: "max_iops", Label: "Maximum operations per second", Kind: textField, Hint: hint}
	bandwidth := &field{
		Name: "max_bandwidth", Label: "Maximum bytes per second", Kind: textField, Hint: "Such as 100MiB. " + hint,
	}
	if limits.MaxIOPS != 0 {
		iops.Values = []string{strconv.FormatInt(limits.MaxIOPS, 10)}
	}
	if limits.MaxBandwidth != 0 {
		bandwidth.Values = []string{api.FormatExactSize(limits.MaxBandwidth)}
	}
	return []*field{iops, bandwidth}
}

func (s *Site) limitVolume(v *visit) (*form, error) {
	volume, err := s.volumeOf(v)
	return &form{
		Title: "Limit the I/O of " + volume.Name, Submit: "Save", Back: volumePath(volume),
		Fields: ioLimitFields(volume.IOLimits),
		apply: func(f *form) (notice, error) {
			iops, err := api.ParseIOPS(cmp.Or(f.text("max_iops"), "0"))
			if err != nil {
				return notice{}, err
			}
			bandwidth, err := api.ParseBandwidth(cmp.Or(f.text("max_bandwidth"), "0"))
			if err != nil {
				return notice{}, err
			}
			_, err = s.config.Storage.Volumes.Update(v.ctx, volume.ID,
				api.UpdateVolume{MaxIOPS: &iops, MaxBandwidth: &bandwidth})
			return noticef("The limits of volume “%s” are saved.", volume.Name), err
		},
	}, err
}

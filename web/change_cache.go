package web

import "stowage.dev/stowage/api"

func cacheField(mode api.CacheMode) *field {
	return &field{
		Name: "cache", Label: "Write cache", Kind: radioField, Values: []string{string(mode)},
		Choices: []choice{
			{string(api.CacheWritethrough), "Writethrough: a write is durable when it is acknowledged"},
			{string(api.CacheWriteback), "Writeback: faster, but clients get I/O errors after a power cut"},
		},
	}
}

func (s *Site) clearFault(v *visit) (*form, error) {
	volume, err := s.volumeOf(v)
	return (&form{
		Title: "Clear the fault of " + volume.Name, Submit: "Clear fault", Back: volumePath(volume),
		Intro: "Unmount the disk on each client first. A filesystem that is still mounted relies on writes that " +
			"may be lost, and would be corrupted.",
		apply: func(*form) (notice, error) {
			_, err := s.config.Storage.Volumes.ClearFault(v.ctx, volume.ID)
			return noticef("Volume “%s” has no faulted initiator now.", volume.Name), err
		},
	}).confirmed(volume.Name), err
}

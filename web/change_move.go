package web

import "stowage.dev/stowage/api"

// otherPoolField returns a field that offers every pool but one.
func (s *Site) otherPoolField(v *visit, name, except string) (*field, error) {
	pools, err := s.config.Storage.Pools.List(v.ctx, api.Paging{Limit: api.MaxPageSize})
	f := &field{Name: name, Label: "To pool", Kind: selectField, Required: true}
	for _, pool := range pools.Items {
		if pool.Name != except {
			label := pool.Name + " (" + api.FormatSize(pool.Space.AvailableBytes) + " available)"
			f.Choices = append(f.Choices, choice{pool.Name, label})
		}
	}
	if len(f.Choices) == 0 {
		f.Hint = "There is no other pool. Add one first."
	}
	return f, err
}

func (s *Site) moveVolume(v *visit) (*form, error) {
	volume, err := s.volumeOf(v)
	if err != nil {
		return nil, err
	}
	to, err := s.otherPoolField(v, "pool", volume.Pool)
	return &form{
		Title: "Move " + volume.Name, Submit: "Move", Back: volumePath(volume), Fields: []*field{to},
		Intro: "Its snapshots move too, and it keeps its ID, its grants and its secrets. " +
			api.MoveNotice(volume.Type),
		apply: func(f *form) (notice, error) {
			job, err := s.config.Storage.Moves.Move(v.ctx, volume.ID, api.MoveVolume{Pool: f.text("pool")})
			return noticef("Volume “%s” is being moved.", volume.Name).until(job), err
		},
	}, err
}

func (s *Site) drainPool(v *visit) (*form, error) {
	pool, err := s.config.Storage.Pools.Get(v.ctx, v.PathValue("pool"))
	if err != nil {
		return nil, err
	}
	to, err := s.otherPoolField(v, "to", pool.Name)
	return &form{
		Title: "Drain " + pool.Name, Submit: "Drain", Back: "/pools", Fields: []*field{to},
		Intro: "All of its volumes move, with their snapshots. The trash stays. " + api.MoveNotice(api.TypeBlock) +
			" " +
			api.MoveNotice(api.TypeFile),
		apply: func(f *form) (notice, error) {
			job, err := s.config.Storage.Moves.Drain(v.ctx, pool.ID, api.DrainPool{To: f.text("to")})
			if err == nil {
				f.Back = "/jobs"
			}
			return noticef("Pool “%s” is being drained.", pool.Name).until(job), err
		},
	}, err
}

func (s *Site) renameVolume(v *visit) (*form, error) {
	volume, err := s.volumeOf(v)
	return &form{
		Title: "Rename " + volume.Name, Submit: "Rename", Back: volumePath(volume),
		Intro:  api.RenameNotice(volume.Type),
		Fields: []*field{{Name: "name", Label: "Name", Kind: textField, Required: true, Values: []string{volume.Name}}},
		apply: func(f *form) (notice, error) {
			renamed, err := s.config.Storage.Moves.Rename(v.ctx, volume.ID, api.RenameVolume{Name: f.text("name")})
			return noticef("The volume is named “%s” now.", renamed.Name), err
		},
	}, err
}

package web

import (

	"stowage.dev/stowage/api"
)

func (s *Site) importVolume(v *visit) (*form, error) {
	pools, err := s.config.Storage.Pools.List(v.ctx, api.Paging{Limit: api.MaxPageSize})
	format := &field{Name: "format", Label: "Format", Kind: selectField, Choices: []choice{{"", "Detect it"}}}
	for _, name := range api.ImportFormats {
		format.Choices = append(format.Choices, choice{string(name), string(name)})
	}
	return &form{
		Title: "Import a volume", Submit: "Import", Back: "/volumes",
		Intro: "A disk image becomes a block volume. A directory or a tar archive becomes a file volume. The source " +
			"is copied, and stays as it is. To send one from another machine, run “stowage volume import” there.",
		Fields: []*field{
			nameField("vm1"),
			{Name: "path", Label: "Path on the appliance", Kind: textField, Required: true, Example: "/srv/disk.qcow2"},
			format, sizeField("Default: that of the disk, or a quarter more than the files take.", false),
			poolField(pools.Items, ""), grantsField(),
		},
		apply: func(f *form) (notice, error) {
			request := api.ImportVolume{
				Volume: api.CreateVolume{Name: f.text("name"), Pool: f.text("pool")},
				Path:   f.text("path"), Format: api.ImportFormat(f.text("format")),
			}
			var err error
			if request.Volume.SizeBytes, err = f.size("size_bytes", api.ParseSize); err != nil {
				return notice{}, err
			}
			for _, who := range api.SplitClients(f.text("grants")) {
				request.Volume.Grants = append(request.Volume.Grants, api.Grant{Who: who})
			}
			job, err := s.config.Transfers.Import(v.ctx, request)
			if err != nil {
				return notice{}, err
			}
			f.Back = "/volumes/" + job.VolumeID
			return noticef("Volume “%s” is being imported.", request.Volume.Name), nil
		},
	}, err
}

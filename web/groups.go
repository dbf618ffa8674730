package web

import (
	"fmt"

	"stowage.dev/stowage/api"
)

func (s *Site) groupList(v *visit) error {
	page, err := s.config.Storage.Groups.List(v.ctx, v.paging())
	return show(v, "groups", "Groups", page, err)
}

type accessData struct {
	api.Page[api.Access]
	Client  string
	Problem string // Why Client does not name a host.
}

func (s *Site) accessList(v *visit) error {
	data := accessData{Client: trimPasted(v.FormValue("client"))}
	var err error
	if data.Client != "" {
		filter := api.AccessFilter{Paging: v.paging(), Client: data.Client}
		data.Page, err = s.config.Storage.Volumes.Access(v.ctx, filter)
	}
	if code := api.CodeOf(err); code == api.CodeInvalid || code == api.CodeNodeNotFound {
		data.Problem, err = err.Error(), nil
	}
	return show(v, "access", "Access", data, err)
}

func membersField(name string) *field {
	return &field{
		Name: name, Label: "Members", Kind: linesField, Required: true,
		Hint: "Addresses, ranges such as 192.0.2.10-192.0.2.39, CIDRs or IQNs, one on each line.",
	}
}

func (s *Site) createGroup(v *visit) (*form, error) {
	return &form{
		Title: "Create a group", Submit: "Create group", Back: "/groups",
		Fields: []*field{nameField("render"), membersField("members")},
		apply: func(f *form) (notice, error) {
			group, err := s.config.Storage.Groups.Create(v.ctx, api.CreateGroup{
				Name: f.text("name"), Members: api.SplitClients(f.text("members")), MustBeNew: true,
			})
			return noticef("Group “%s” is created. Allow it on a volume as group:%[1]s.", group.Name), err
		},
	}, nil
}

func (s *Site) addMembers(v *visit) (*form, error) {
	group, err := s.config.Storage.Groups.Get(v.ctx, v.PathValue("group"))
	return &form{
		Title: "Add members to " + group.Name, Submit: "Add", Back: "/groups", Fields: []*field{membersField("add")},
		Intro: "They get access to every volume that has a grant to the group.",
		apply: func(f *form) (notice, error) {
			request := api.UpdateGroup{Add: api.SplitClients(f.text("add"))}
			_, err := s.config.Storage.Groups.Update(v.ctx, group.Name, request)
			return noticef("Group “%s” is saved.", group.Name), err
		},
	}, err
}

func (s *Site) removeMember(v *visit) (*form, error) {
	group, err := s.config.Storage.Groups.Get(v.ctx, v.PathValue("group"))
	member, widen := v.URL.Query().Get("member"), widenField()
	return (&form{
		Title: fmt.Sprintf("Remove %.300s from %s", member, group.Name), Submit: "Remove", Back: "/groups",
		Intro: "It is cut off at once from every volume that it reaches only through this group, and loses what it " +
			"has not yet written.",
		Fields: []*field{widen},
		apply: func(*form) (notice, error) {
			request := api.UpdateGroup{Remove: []string{member}, Widen: widen.Has("on"), MustExist: true}
			_, err := s.config.Storage.Groups.Update(v.ctx, group.Name, request)
			return noticef("%s is no longer in group “%s”.", member, group.Name), err
		},
	}).confirmed(group.Name), err
}

func (s *Site) deleteGroup(v *visit) (*form, error) {
	group, err := s.config.Storage.Groups.Get(v.ctx, v.PathValue("group"))
	return (&form{
		Title: "Delete group " + group.Name, Submit: "Delete group", Back: "/groups",
		Intro: "Volumes in the trash lose their grants to it.",
		apply: func(*form) (notice, error) {
			return noticef("Group “%s” is deleted.", group.Name), s.config.Storage.Groups.Delete(v.ctx, group.Name)
		},
	}).confirmed(group.Name), err
}

package web

import (
	"fmt"
	"slices"
	"strings"

	"stowage.dev/stowage/api"
)

func (s *Site) userList(v *visit) error {
	page, err := s.config.Storage.Users.List(v.ctx, v.paging())
	return show(v, "users", "Users", page, err)
}

// userFields returns the fields for a user's IDs and password, filled in unless the user is new.
func userFields(user api.User) []*field {
	fields := []*field{
		{
			Name: "uid", Label: "UID", Kind: textField, Required: true, Example: "1001",
			Hint: "Use the one that the person has on NFS clients.",
		},
		{Name: "gid", Label: "GID", Kind: textField, Hint: "The primary group. If left empty, it is the UID."},
		{Name: "groups", Label: "Other groups", Kind: textField, Example: "2000, 2001"},
		{
			Name: "password", Label: "Password", Kind: passwordField, Required: user.Name == "",
			Hint: fmt.Sprintf("At least %d characters.", api.MinPasswordChars),
		},
	}
	if user.Name != "" {
		for i, ids := range [][]uint32{{user.UID}, {user.GID}, user.Groups} {
			fields[i].Values = []string{api.FormatIDs(ids)}
		}
		fields[len(fields)-1].Hint += " If left empty, it is kept."
	}
	return fields
}

// user reads the fields of userFields.
func (f *form) user() (api.UpdateUser, error) {
	uid, err := api.ParseID("uid", f.text("uid"))
	gid := uid
	if err == nil && f.text("gid") != "" {
		gid, err = api.ParseID("gid", f.text("gid"))
	}
	var groups []uint32
	if err == nil {
		groups, err = api.ParseIDs("groups", f.text("groups"))
	}
	return api.UpdateUser{UID: &uid, GID: &gid, Groups: &groups, Password: f.field("password").Value()}, err
}

func (s *Site) createUser(v *visit) (*form, error) {
	name := nameField("alice")
	name.Hint = "Lower-case letters, digits, dots, hyphens and underscores."
	return &form{
		Title: "Create a user", Submit: "Create user", Back: "/users",
		Fields: append([]*field{name}, userFields(api.User{})...),
		apply: func(f *form) (notice, error) {
			given, err := f.user()
			if err == nil {
				err = api.CheckPassword(given.Password) // An empty one would be generated, and never seen.
			}
			if err != nil {
				return notice{}, err
			}
			user, err := s.config.Storage.Users.Create(v.ctx, api.CreateUser{
				Name: f.text("name"), UID: *given.UID, GID: given.GID, Groups: *given.Groups, Password: given.Password,
				MustBeNew: true,
			})
			return noticef("User “%s” is created. Name it in a volume’s SMB users.", user.Name), err
		},
	}, nil
}

func (s *Site) editUser(v *visit) (*form, error) {
	user, err := s.config.Storage.Users.Get(v.ctx, v.PathValue("user"))
	return (&form{
		Title: "Edit " + user.Name, Submit: "Save", Back: "/users", Fields: userFields(user),
		Intro: "A change ends the user’s SMB sessions. Existing files keep their UID and GID.",
		apply: func(f *form) (notice, error) {
			request, err := f.user()
			if err == nil {
				_, err = s.config.Storage.Users.Update(v.ctx, user.Name, request)
			}
			return noticef("User “%s” is saved.", user.Name), err
		},
	}).edits(fmt.Sprintf("user %q", user.Name)), err
}

func (s *Site) deleteUser(v *visit) (*form, error) {
	user, err := s.config.Storage.Users.Get(v.ctx, v.PathValue("user"))
	return (&form{
		Title: "Delete user " + user.Name, Submit: "Delete user", Back: "/users",
		Intro: "Its SMB sessions end at once, and its files stay. Volumes that name it would admit a new user of " +
			"that name.",
		apply: func(*form) (notice, error) {
			return noticef("User “%s” is deleted.", user.Name), s.config.Storage.Users.Delete(v.ctx, user.Name)
		},
	}).confirmed(user.Name), err
}

// sharingFields returns the fields that say whose a file volume is. For a new volume, they show only for that type.
func sharingFields(volume api.Volume) []*field {
	fields := []*field{
		{
			Name: "smb_users", Label: "SMB users", Kind: textField, Example: "alice, @2000",
			Values: []string{strings.Join(volume.SMBUsers, ", ")},
			Hint: "Users, and groups as @GID, which make the volume private; choose the protocol SMB for them. " +
				"If left empty, everyone with the volume’s one password acts as root.",
		},
		{
			Name: "owner", Label: "Owner", Kind: textField, Example: "1001:2000", Values: []string{volume.Owner},
			Hint: "UID:GID of the top directory.",
		},
		{
			Name: "mode", Label: "Mode", Kind: textField, Example: "2770", Values: []string{volume.Mode},
			Hint: "Of the top directory. It starts at 0777, or at 0770 with SMB users.",
		},
		{
			Name: "time_machine", Label: "macOS", Kind: checkboxField,
			Choices: []choice{{"on", "Offer it as a Time Machine target"}},
		},
	}
	if volume.TimeMachine {
		fields[len(fields)-1].Values = []string{"on"}
	}
	if volume.ID == "" {
		for _, f := range fields {
			f.Only = api.TypeFile
		}
	}
	return fields
}

// addSharing reads the fields of sharingFields for a new volume.
func (f *form) addSharing(request *api.CreateVolume) {
	if request.Type == api.TypeFile {
		request.SMBUsers, request.TimeMachine = api.SplitClients(f.text("smb_users")), f.field("time_machine").Has("on")
		request.Owner, request.Mode = f.text("owner"), f.text("mode")
	}
}

// addSharingChanges reads the fields of sharingFields for a volume that exists. It sends only the differences, because
// clients may have changed the owner and the mode since they were set.
func (f *form) addSharingChanges(volume api.Volume, update *api.UpdateVolume) {
	users := api.SplitClients(f.text("smb_users"))
	if len(f.field("smb_users").Values) > 0 && !slices.Equal(users, volume.SMBUsers) {
		update.SMBUsers = &users
	}
	if owner := f.text("owner"); owner != volume.Owner {
		update.Owner = owner
	}
	if mode := f.text("mode"); mode != volume.Mode {
		update.Mode = mode
	}
	update.TimeMachine = ifChanged(volume.TimeMachine, f.field("time_machine").Has("on"))
}

package web

import (
	"fmt"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/auth"
	"stowage.dev/stowage/server/users"
)

// userHandler serves the list of SMB users, and their forms.
type userHandler struct {
	users *users.Registry
}

func (h *userHandler) routes() routes {
	return routes{
		pages: []page{
			{"/users", auth.Read, h.userList},
		},
		changes: []change{
			{"/new/user", auth.ManageUsers, h.createUser},
			{"/users/{user}/edit", auth.ManageUsers, h.editUser},
			{"/users/{user}/delete", auth.ManageUsers, h.deleteUser},
		},
	}
}

func (h *userHandler) userList(v *visit) error {
	page, err := h.users.List(v.ctx, v.paging())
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

func (h *userHandler) createUser(v *visit) (*form, error) {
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
			user, err := h.users.Create(v.ctx, api.CreateUser{
				Name: f.text("name"), UID: *given.UID, GID: given.GID, Groups: *given.Groups, Password: given.Password,
				MustBeNew: true,
			})
			return noticef("User “%s” is created. Name it in a volume’s SMB users.", user.Name), err
		},
	}, nil
}

func (h *userHandler) editUser(v *visit) (*form, error) {
	user, err := h.users.Get(v.ctx, v.PathValue("user"))
	return (&form{
		Title: "Edit " + user.Name, Submit: "Save", Back: "/users", Fields: userFields(user),
		Intro: "A change ends the user’s SMB sessions. Existing files keep their UID and GID.",
		apply: func(f *form) (notice, error) {
			request, err := f.user()
			if err == nil {
				_, err = h.users.Update(v.ctx, user.Name, request)
			}
			return noticef("User “%s” is saved.", user.Name), err
		},
	}).edits(fmt.Sprintf("user %q", user.Name)), err
}

func (h *userHandler) deleteUser(v *visit) (*form, error) {
	user, err := h.users.Get(v.ctx, v.PathValue("user"))
	return (&form{
		Title: "Delete user " + user.Name, Submit: "Delete user", Back: "/users",
		Intro: "Its SMB sessions end at once, and its files stay. Volumes that name it would admit a new user of " +
			"that name.",
		apply: func(*form) (notice, error) {
			return noticef("User “%s” is deleted.", user.Name), h.users.Delete(v.ctx, user.Name)
		},
	}).confirmed(user.Name), err
}

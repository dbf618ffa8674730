package web

import (
	"fmt"
	"strconv"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/server/removal"
	"stowage.dev/stowage/server/report"
)

const overcommitHint = "How much may be provisioned, as a multiple of the pool's capacity. " +
	"Above 1, the pool can fill up before its volumes do."

// addedPool says what adding a pool did.
var addedPool = map[pools.Outcome]string{
	pools.Created:   "is added, as a new and empty pool.",
	pools.TakenOver: "is added. The directory held a pool already, which this appliance has taken over.",
	pools.Moved:     "is found at its new path, and keeps its settings.",
	pools.Unchanged: "was added before, so nothing has changed.",
}

func overcommitField(value float64) *field {
	return &field{
		Name: "overcommit", Label: "Overcommit", Kind: textField, Required: true,
		Values: []string{strconv.FormatFloat(value, 'f', -1, 64)},
		Hint:   overcommitHint,
	}
}

func (s *Site) addPool(v *visit) (*form, error) {
	return &form{
		Title: "Add a pool", Submit: "Add pool", Back: "/pools",
		Intro: "A pool is a directory on a local filesystem or a Lustre mount. Nothing is formatted. " +
			"If the directory already holds a pool, this appliance takes it over.",
		Fields: []*field{
			nameField("fast"),
			{Name: "path", Label: "Path on the appliance", Kind: textField, Required: true, Example: "/srv/fast"},
			{
				Name: "overcommit", Label: "Overcommit", Kind: textField, Example: "1",
				Hint: overcommitHint + " If left empty, it is 1, and a pool that has moved keeps its own.",
			},
			{
				Name: "projects", Label: "Project IDs", Kind: textField, Example: "100000-199999",
				Hint: "The range that the pool may use for quotas. " +
					"Leave it empty unless other programs use project IDs on this filesystem.",
			},
		},
		apply: func(f *form) (notice, error) {
			request := api.AddPool{Name: f.text("name"), Path: f.text("path")}
			var err error
			if f.text("overcommit") != "" {
				if request.Overcommit, err = f.number("overcommit"); err != nil {
					return notice{}, err
				}
			}
			if text := f.text("projects"); text != "" {
				if request.Projects, err = api.ParseProjectRange(text); err != nil {
					return notice{}, err
				}
			}
			pool, how, err := s.config.Storage.Pools.AddWithOutcome(v.ctx, request)
			return noticef("Pool “%s” %s", pool.Name, addedPool[how]).with(pool.Problem).with(pool.Warnings...), err
		},
	}, nil
}

func (s *Site) editPool(v *visit) (*form, error) {
	pool, err := s.config.Storage.Pools.Get(v.ctx, v.PathValue("pool"))
	fields := []*field{overcommitField(pool.Overcommit)}
	makeDefault := &field{
		Name: "default", Label: "Default", Kind: checkboxField,
		Choices: []choice{{"on", "Make this the default pool for new volumes"}},
	}
	if !pool.Default {
		fields = append(fields, makeDefault)
	}
	return (&form{
		Title: "Edit pool " + pool.Name, Submit: "Save", Back: "/pools", Fields: fields,
		apply: func(f *form) (notice, error) {
			overcommit, err := f.number("overcommit")
			if err == nil {
				_, err = s.config.Storage.Pools.Update(v.ctx, pool.Name, api.UpdatePool{
					Default: makeDefault.Has("on"), Overcommit: ifChanged(pool.Overcommit, overcommit),
				})
			}
			return noticef("Pool “%s” is saved.", pool.Name), err
		},
	}).edits(fmt.Sprintf("pool %q", pool.Name), pool.ID), err
}

func (s *Site) removePool(v *visit) (*form, error) {
	pool, err := s.config.Storage.Pools.Get(v.ctx, v.PathValue("pool"))
	if err != nil {
		return nil, err
	}
	dropped, err := removal.DroppedWithPool(v.ctx, s.config.Storage.Reader(), pool)
	if err == nil {
		err = s.config.Storage.Pools.CheckNotNeededAsDefault(pool.Name)
	}
	if code := api.CodeOf(err); code == api.CodeInUse || code == api.CodePrecondition {
		return refusedForm("Remove pool "+pool.Name, "/pools", err), nil
	}
	return (&form{
		Title: "Remove pool " + pool.Name, Submit: "Remove pool", Back: "/pools",
		Intro: fmt.Sprintf("The pool is removed from the inventory. Nothing in %s is deleted. %s", pool.Path, dropped),
		apply: func(*form) (notice, error) {
			return noticef("Pool “%s” is removed.", pool.Name), s.config.Storage.Pools.Remove(v.ctx, pool.Name)
		},
	}).confirmed(pool.Name), err
}

func (s *Site) recoverInventory(v *visit) (*form, error) {
	return &form{
		Title: "Recover from the pools", Submit: "Recover", Back: "/pools",
		Intro: "Imports each volume and snapshot that is in a pool but not in the inventory, with its labels, " +
			"grants and secrets. Nothing is deleted.",
		apply: func(*form) (notice, error) {
			found, err := s.config.Storage.Recovery.Recover(v.ctx)
			done := noticef("Volumes recovered: %d. Snapshots: %d.", len(found.Volumes), len(found.Snapshots))
			return done.with(found.Problems...), err
		},
	}, nil
}

func (s *Site) removeNode(v *visit) (*form, error) {
	name := v.PathValue("node")
	return (&form{
		Title: "Remove node " + name, Submit: "Remove node", Back: "/nodes",
		Intro: "This frees its address and IQN for another node. A node that still runs registers again.",
		apply: func(*form) (notice, error) {
			return noticef("Node “%s” is removed.", name), s.config.Storage.Nodes.Remove(v.ctx, name)
		},
	}).confirmed(name), nil
}

func (s *Site) createToken(v *visit) (*form, error) {
	return &form{
		Title: "Create a token", Submit: "Create token", Back: "/tokens",
		Fields: []*field{
			nameField("monitoring"),
			{Name: "role", Label: "Role", Kind: radioField, Values: []string{"viewer"}, Choices: []choice{
				{"viewer", "Viewer: reads everything except secrets"},
				{"provisioner", "Provisioner: manages volumes, snapshots and grants"},
				{"node", "Node: mounts what is published to a Kubernetes node"},
				{"admin", "Admin: everything"},
			}},
			{
				Name: "scope", Label: "Scope", Kind: textField, Example: "team=payments",
				Hint: "The token sees and changes only the volumes with this label. Leave it empty for all volumes.",
			},
			{
				Name: "quota_bytes", Label: "Quota", Kind: textField, Example: "500 GiB",
				Hint: "Limits the sum of the sizes of the scope’s volumes. Leave it empty for no limit.",
			},
			{
				Name: "expires_in", Label: "Expires after", Kind: textField, Example: "90d",
				Hint: "Leave it empty for a token that works until it is revoked.",
			},
		},
		apply: func(f *form) (notice, error) {
			request := api.CreateToken{
				Name: f.text("name"), Role: api.Role(f.text("role")), Scope: f.text("scope"),
				ExpiresIn: f.text("expires_in"),
			}
			if text := f.text("quota_bytes"); text != "" {
				var err error
				if request.QuotaBytes, err = api.ParseSize(text); err != nil {
					return notice{}, report.At("quota_bytes", err)
				}
			}
			token, err := s.config.Tokens.CreateToken(v.ctx, request)
			done := noticef("Token “%s” is created. Copy it now: it is shown only once.", token.Name)
			done.Secret = token.Secret
			return done, err
		},
	}, nil
}

func (s *Site) revokeToken(v *visit) (*form, error) {
	name := v.PathValue("token")
	return (&form{
		Title: "Revoke token " + name, Submit: "Revoke token", Back: "/tokens",
		Intro: "It stops working at once, for programs and for everyone who has signed in with it.",
		apply: func(*form) (notice, error) {
			return noticef("Token “%s” is revoked.", name), s.config.Tokens.RevokeToken(v.ctx, name)
		},
	}).confirmed(name), nil
}

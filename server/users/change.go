package users

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/store/inventory"
)

// followTimeout bounds the wait for a user's sessions to end.
const followTimeout = 30 * time.Second

// clean validates a user's name and IDs, and puts them in canonical form.
func clean(user access.User) (_ access.User, err error) {
	if user.Name, err = api.CleanUserName("name", user.Name); err != nil {
		return user, err
	}
	if len(user.Groups) > api.MaxUserGroups {
		return user, api.Errorf(api.CodeTooLarge, "user %q cannot be in %d groups; give at most %d",
			user.Name, len(user.Groups), api.MaxUserGroups).At("groups")
	}
	err = cmp.Or(api.CheckID("UID", "uid", user.UID), api.CheckID("GID", "gid", user.GID))
	user.Groups = slices.Compact(slices.Sorted(slices.Values(user.Groups)))
	for _, gid := range user.Groups {
		err = cmp.Or(err, api.CheckID("GID", "groups", gid))
	}
	return user, err
}

// Create adds a user. Repeating the call returns the same user, without its password.
func (r *Registry) Create(ctx context.Context, request api.CreateUser) (api.User, error) {
	user := access.User{Name: request.Name, UID: request.UID, GID: request.UID, Groups: request.Groups}
	if request.GID != nil {
		user.GID = *request.GID
	}
	generated := ""
	if request.Password == "" {
		generated = rand.Text()
	}
	password := cmp.Or(request.Password, generated)
	user.NTHash = access.NTHash(password)
	user, err := clean(user)
	if err = cmp.Or(err, api.CheckPassword(password)); err != nil {
		return api.User{}, err
	}
	err = r.change(ctx, user.Name, func() error {
		old, exists := r.Lookup(user.Name)
		if !exists {
			return r.addLocked(ctx, user)
		}
		if generated != "" {
			generated, user.NTHash = "", old.NTHash
		}
		if request.MustBeNew || !old.Equal(user) {
			return api.Errorf(api.CodeAlreadyExists,
				"user %q exists already; choose another name, or change that user", user.Name).At("name")
		}
		return nil
	})
	return r.reply(user, generated, err)
}

func (r *Registry) addLocked(ctx context.Context, user access.User) error {
	if len(r.current.Load().byName) >= Max {
		return api.Errorf(api.CodeTooLarge, "the appliance has %d users, which is its limit; delete some", Max)
	}
	if err := r.saveLocked(user); err != nil {
		return err
	}
	r.config.Report.Info(ctx, subject(user.Name), "user.created", "was created, with %s", describeIDs(user))
	if volumes := r.config.Volumes()[user.Name]; len(volumes) > 0 {
		r.config.Report.Warn(ctx, subject(user.Name), "user.name_reused", "can connect to %s, where an earlier user "+
			"of that name was admitted; if this is another person, change those volumes' SMB users",
			report.FirstFew(volumes))
	}
	return nil
}

// Update changes a user, and ends its sessions if anything has changed.
func (r *Registry) Update(ctx context.Context, name string, request api.UpdateUser) (api.User, error) {
	generated := ""
	if request.GeneratePassword && request.Password != "" {
		return api.User{}, report.Invalid("password", "a password cannot be both given and generated; choose one")
	} else if request.GeneratePassword {
		generated = rand.Text()
	}
	var user access.User
	err := r.change(ctx, name, func() (err error) {
		old, exists := r.Lookup(api.Fold(name))
		if !exists {
			return notFound(name)
		}
		if user, err = updated(old, request, cmp.Or(request.Password, generated)); err != nil || user.Equal(old) {
			return err
		}
		if err := r.saveLocked(user); err != nil {
			return err
		}
		if !slices.Equal(user.NTHash, old.NTHash) {
			r.config.Report.Info(ctx, subject(user.Name), "user.changed", "has a new password")
		}
		if ids := describeIDs(user); ids != describeIDs(old) {
			r.config.Report.Info(ctx, subject(user.Name), "user.changed", "now has %s", ids)
		}
		return nil
	})
	return r.reply(user, generated, err)
}

// updated returns what request makes of a user. An empty password keeps the old one.
func updated(user access.User, request api.UpdateUser, password string) (access.User, error) {
	if request.UID != nil {
		user.UID = *request.UID
	}
	if request.GID != nil {
		user.GID = *request.GID
	}
	if request.Groups != nil {
		user.Groups = *request.Groups
	}
	if password != "" {
		if err := api.CheckPassword(password); err != nil {
			return user, err
		}
		user.NTHash = access.NTHash(password)
	}
	return clean(user)
}

// Delete removes a user and ends its sessions. Its files stay, and so does its name on the volumes that list it.
func (r *Registry) Delete(ctx context.Context, name string) error {
	return r.change(ctx, name, func() error {
		user, exists := r.Lookup(api.Fold(name))
		if !exists {
			return notFound(name)
		}
		if err := r.config.Store.DeleteUser(user.Name); err != nil {
			return report.FromInventory(err)
		}
		byName := maps.Clone(r.current.Load().byName)
		delete(byName, user.Name)
		r.publish(byName)
		r.config.Report.Info(ctx, subject(user.Name), "user.deleted", "was deleted; its files keep UID %d", user.UID)
		return nil
	})
}

// change runs commit under the registry's lock, and then waits for the gateway to follow.
func (r *Registry) change(ctx context.Context, name string, commit func() error) error {
	r.mu.Lock()
	err, follow := commit(), r.follow
	r.mu.Unlock()
	if err != nil || follow == nil {
		return r.config.Report.Explain(ctx, subject(name), err)
	}
	// The change is stored, so the sessions must end even if the caller has gone.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), followTimeout)
	defer cancel()
	if err := follow(ctx); err != nil {
		message := fmt.Sprintf("user %q: the change is recorded, but Samba has not confirmed it: %v", name, err)
		r.config.Report.Failure(ctx, subject(name), "smb.failed", message)
		return api.Errorf(api.CodeUnavailable, "%s; see `stowage doctor`", message)
	}
	return nil
}

func (r *Registry) saveLocked(user access.User) error {
	if other, taken := r.ByUID(user.UID); taken && other.Name != user.Name {
		return api.Errorf(api.CodeAlreadyExists, "user %q cannot have the UID %d, because user %q has it, and each "+
			"would own the other's files; give another", user.Name, user.UID, other.Name).At("uid")
	}
	text, err := json.Marshal(user)
	if err == nil {
		err = r.config.Store.SaveUser(inventory.User{Name: user.Name, UID: user.UID, Record: string(text)})
	}
	if err != nil {
		return report.FromInventory(err)
	}
	byName := maps.Clone(r.current.Load().byName)
	byName[user.Name] = user
	r.publish(byName)
	return nil
}

func (r *Registry) reply(user access.User, generatedPassword string, err error) (api.User, error) {
	if err != nil {
		return api.User{}, err
	}
	shown := view(user, r.config.Volumes())
	shown.Password = generatedPassword
	return shown, nil
}

func describeIDs(user access.User) string {
	text := fmt.Sprintf("UID %d and GID %d", user.UID, user.GID)
	if len(user.Groups) > 0 {
		text += ", in the groups " + api.FormatIDs(user.Groups)
	}
	return text
}

package servertest

import (
	"encoding/json"
	"net"
	"strconv"
	"strings"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/api/client"
)

// NewScopedToken makes a token as the request describes it, and returns its secret and a client that uses it.
func (a *Appliance) NewScopedToken(request api.CreateToken) (string, *client.Client) {
	a.t.Helper()
	token, err := a.Client.CreateToken(a.t.Context(), request)
	a.must(err)
	c, err := client.New(client.Config{Server: a.URL, Token: token.Secret, CA: []byte(a.CA)})
	a.must(err)
	a.t.Cleanup(c.Close)
	return token.Secret, c
}

// Team is a scope with one object of each kind. The name of each object starts with the team's.
type Team struct {
	Name, Token string // The token is an admin's, scoped to team=NAME.
	Client      *client.Client
	// Names and IDs map placeholders such as {volume} to the team's objects. An object without a name is in both by its
	// ID, and the other way round.
	Names, IDs map[string]string

	appliance *Appliance
}

// NewTeam makes a team. Its node has the given address, which is also that of a grant.
func (a *Appliance) NewTeam(name, address string) *Team {
	a.t.Helper()
	ctx, team := a.t.Context(), &Team{Name: name, appliance: a}
	team.Token, team.Client = a.NewScopedToken(api.CreateToken{Name: name, Role: api.RoleAdmin, Scope: "team=" + name})
	c, node := team.Client, name+"-node"
	_, err := c.RegisterNode(ctx, node, api.RegisterNode{IQN: "iqn.2026-12.test:" + name, Addresses: []string{address}})
	a.must(err)
	create := func(suffix string, grants ...api.Grant) (api.Volume, api.SnapshotGroup) {
		volume, err := c.CreateVolume(ctx, api.CreateVolume{
			Name: name + suffix, Type: api.TypeBlock, SizeBytes: 1 << 20, CHAP: true, Grants: grants,
		})
		a.must(err)
		group, err := c.CreateSnapshotGroup(ctx,
			api.CreateSnapshots{Snapshots: []api.CreateSnapshot{{Volume: volume.ID, Name: name + "-snap"}}})
		a.must(err)
		_, err = c.WaitForSnapshot(ctx, group.Snapshots[0], nil)
		a.must(err)
		return volume, group
	}
	live, group := create("-db", api.Grant{Who: api.NodePrefix + node}, api.Grant{Who: "198.51.100.7"})
	trashed, _ := create("-old")
	purged, orphan := create("-gone")
	a.must(c.DeleteVolume(ctx, trashed.ID))
	a.must(c.DeleteVolume(ctx, purged.ID))
	a.must(c.PurgeVolume(ctx, purged.ID))
	jobs, err := c.Jobs(ctx, api.JobFilter{Volume: live.ID})
	a.must(err)
	team.Names = map[string]string{
		"{volume}": live.Name, "{trashed}": trashed.Name, "{snapshot}": live.Name + "@" + name + "-snap",
		"{orphan}": purged.Name + "@" + name + "-snap", "{group}": group.ID, "{job}": jobs.Items[0].ID, "{node}": node,
	}
	team.IDs = map[string]string{
		"{volume}": live.ID, "{trashed}": trashed.ID, "{snapshot}": group.Snapshots[0].ID,
		"{orphan}": orphan.Snapshots[0].ID, "{group}": group.ID, "{job}": jobs.Items[0].ID, "{node}": node,
	}
	return team
}

// BackUp backs up the team's volume, and adds the placeholder {backup}.
func (t *Team) BackUp(target string) {
	a := t.appliance
	a.t.Helper()
	ctx := a.t.Context()
	started, err := t.Client.CreateBackup(ctx, api.CreateBackup{Sources: []string{t.IDs["{snapshot}"]}, Target: target})
	a.must(err)
	_, err = t.Client.WaitForJob(ctx, started.Job, nil)
	a.must(err)
	backups, err := t.Client.Backups(ctx, api.BackupFilter{})
	a.must(err)
	t.Names["{backup}"], t.IDs["{backup}"] = t.Names["{volume}"], backups.Items[0].ID
}

// Leak returns the team's name or one of its IDs, if text holds any.
func (t *Team) Leak(text string) string {
	for _, id := range t.IDs {
		if strings.Contains(text, id) {
			return id
		}
	}
	if strings.Contains(text, t.Name) {
		return t.Name
	}
	return ""
}

// State describes all of the team's objects, with their secrets, to compare with a later state.
func (t *Team) State() string {
	a, c := t.appliance, t.Client
	a.t.Helper()
	ctx := a.t.Context()
	var state strings.Builder
	add := func(value any, err error) {
		a.must(err)
		a.must(json.NewEncoder(&state).Encode(value))
	}
	add(c.VolumeWithSecrets(ctx, t.IDs["{volume}"]))
	add(c.Volumes(ctx, api.VolumeFilter{}))
	add(c.Volumes(ctx, api.VolumeFilter{Deleted: true}))
	add(c.Snapshots(ctx, api.SnapshotFilter{}))
	add(c.Nodes(ctx, api.Paging{}))
	add(c.Backups(ctx, api.BackupFilter{}))
	add(c.Jobs(ctx, api.JobFilter{}))
	return state.String()
}

// Fill replaces the placeholders in text.
func Fill(text string, values map[string]string) string {
	for placeholder, value := range values {
		text = strings.ReplaceAll(text, placeholder, value)
	}
	return text
}

// PortalOf returns the address at which a block volume is served.
func PortalOf(volume api.Volume) string {
	return net.JoinHostPort("127.0.0.1", strconv.Itoa(volume.ISCSI.Port))
}

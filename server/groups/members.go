package groups

import (
	"slices"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/grants"
)

// The limits of groups.
const (
	Max = 1024
	// MaxClients bounds a group's members, where a range counts as the CIDRs that make it up.
	MaxClients = 1024
)

// cleanMembers returns the canonical spellings of members, without repeats. An error is attributed to field.
func cleanMembers(field string, typed []string) ([]string, error) {
	if len(typed) > MaxClients {
		return nil, api.Errorf(api.CodeTooLarge,
			"%d members are too many; give at most %d, or use ranges", len(typed), MaxClients).At(field)
	}
	members := []string{}
	for _, text := range typed {
		member, err := api.ParseMember(field, text)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(members, member.Text) {
			members = append(members, member.Text)
		}
	}
	return members, nil
}

// withMembers returns a copy of group that has these members.
func withMembers(group grants.Group, members []string) (*grants.Group, error) {
	group.Members, group.Clients = members, nil
	for _, text := range members {
		member, err := api.ParseMember("members", text)
		if err != nil {
			return nil, err
		}
		if group.Clients = append(group.Clients, member.Clients...); len(group.Clients) > MaxClients {
			return nil, api.Errorf(api.CodeTooLarge, "group %q would have more than %d members, where a range counts "+
				"as the CIDRs that make it up; use larger networks", group.Name, MaxClients).At("members")
		}
	}
	return &group, nil
}

// without returns the members that are not among removed, or nil.
func without(members, removed []string) (rest []string) {
	isRemoved := make(map[string]bool, len(removed))
	for _, member := range removed {
		isRemoved[member] = true
	}
	for _, member := range members {
		if !isRemoved[member] {
			rest = append(rest, member)
		}
	}
	return rest
}

// notAMember returns the error for the removal of something that a group does not list.
func notAMember(group *grants.Group, text string) error {
	advice := "check the spelling with `stowage group list`"
	asked, _ := api.ParseMember("", text)
	for _, other := range group.Members {
		member, _ := api.ParseMember("", other)
		if slices.ContainsFunc(member.Clients, func(who api.Who) bool { return who.Covers(asked.Clients[0]) }) {
			advice = "it is not cut off, because it lies in " + other + "; add the rest of that, and then remove it"
		}
	}
	return api.Errorf(api.CodeNotFound, "group %q has no member %s; %s", group.Name, text, advice).At("remove")
}

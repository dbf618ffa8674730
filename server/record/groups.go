package record

import (
	"stowage.dev/stowage/server/grants"
)

// SavedGroup returns the record's copy of a group, or nil.
func (r *Volume) SavedGroup(name string) *grants.Group {
	for i := range r.Groups {
		if r.Groups[i].Name == name {
			return &r.Groups[i]
		}
	}
	return nil
}

// GrantedGroup returns the current revision of the group that the volume's grant names. It returns nil if that group
// has been deleted, even if another has taken its name.
func (r *Volume) GrantedGroup(name string, groups grants.Groups) *grants.Group {
	current, saved := groups.Lookup(name), r.SavedGroup(name)
	if current != nil && saved != nil && saved.ID != current.ID {
		return nil
	}
	return current
}

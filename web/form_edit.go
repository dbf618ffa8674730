package web

import (
	"crypto/sha256"
	"fmt"

	"stowage.dev/stowage/api"
)

// basisField is the hidden input that holds a hash of the settings that a form showed when it was opened.
const basisField = "basis"

// edits marks f as a form that changes existing settings of object, such as `pool "fast"`. Such a form is refused if
// the settings have changed since it was opened, because saving it would undo that change unseen. The settings are
// the values that its fields are filled with, and any others that it shows.
func (f *form) edits(object string, others ...string) *form {
	hash := sha256.New()
	fmt.Fprintf(hash, "%q", others)
	for _, field := range f.Fields {
		fmt.Fprintf(hash, "%q%q", field.Name, field.Values)
	}
	current := fmt.Sprintf("%x", hash.Sum(nil))
	basis := &field{Name: basisField, Kind: hiddenField, Values: []string{current}}
	f.Fields = append(f.Fields, basis)

	apply := f.apply
	f.apply = func(f *form) (notice, error) {
		if opened := basis.Value(); opened != "" && opened != current {
			return notice{}, api.Errorf(api.CodePrecondition,
				"%s has changed since this form was opened, so nothing was saved; cancel, and open it again", object)
		}
		return apply(f)
	}
	return f
}

// ifChanged returns a pointer to wanted, or nil if it equals shown. An update that leaves out the settings that the
// user did not touch cannot undo a change that races with it.
func ifChanged[T comparable](shown, wanted T) *T {
	if wanted == shown {
		return nil
	}
	return &wanted
}

package web

import (
	"fmt"

	"stowage.dev/stowage/api"
)

// This file holds the fields that the forms of several features have.

func nameField(example string) *field {
	return &field{
		Name: "name", Label: "Name", Kind: textField, Required: true, Example: example,
		Hint: "Lower-case letters, digits and hyphens.",
	}
}

// volumeNameField is nameField for a volume, whose name may also hold underscores.
func volumeNameField(example string) *field {
	name := nameField(example)
	name.Hint = "Lower-case letters, digits, hyphens and underscores."
	return name
}

func sizeField(hint string, required bool) *field {
	return &field{Name: "size_bytes", Label: "Size", Kind: textField, Required: required, Example: "10GiB", Hint: hint}
}

func grantsField() *field {
	return &field{
		Name: "grants", Label: "Allow", Kind: textField, Example: "192.0.2.11, 198.51.100.0/24",
		Hint: "Addresses, CIDRs, initiators’ IQNs or group:NAME. No other client can use the volume.",
	}
}

// poolField offers the pools, with preferred or else the default one chosen.
func poolField(pools []api.Pool, preferred string) *field {
	f := &field{Name: "pool", Label: "Pool", Kind: selectField}
	for _, pool := range pools {
		status := api.FormatSize(pool.Space.AvailableBytes) + " available"
		if pool.State == api.PoolOffline {
			status = "offline"
		}
		f.Choices = append(f.Choices, choice{pool.Name, fmt.Sprintf("%s (%s)", pool.Name, status)})
		if pool.Name == preferred || (preferred == "" && pool.Default) {
			f.Values = []string{pool.Name}
		}
	}
	return f
}

// widenField asks for the confirmation that [api.DenyOptions.Widen] stands for.
func widenField() *field {
	return &field{
		Name: api.WidenField, Label: "Widen access", Kind: checkboxField,
		Choices: []choice{{"on", "Proceed even if another grant then gives these clients more rights"}},
	}
}

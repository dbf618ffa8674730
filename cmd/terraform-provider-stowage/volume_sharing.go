package main

import (
	"slices"

	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"stowage.dev/stowage/api"
)

// sharingModel holds the attributes that set a file volume's owner and users. One that is left out keeps the volume's
// setting, so that neither a clone nor an import makes a private volume shared.
type sharingModel struct {
	SMBUsers    types.List   `tfsdk:"smb_users"`
	Owner       types.String `tfsdk:"owner"`
	Mode        types.String `tfsdk:"mode"`
	TimeMachine types.Bool   `tfsdk:"time_machine"`
}

func sharingAttributes() map[string]schema.Attribute {
	text := func(description string, validators []validator.String) schema.Attribute {
		return schema.StringAttribute{Optional: true, Description: description, Validators: validators}
	}
	return map[string]schema.Attribute{
		"smb_users": schema.ListAttribute{
			Optional: true, ElementType: types.StringType,
			Description: "Users, and groups as @GID, which make the volume private. [] shares it by one password.",
		},
		"owner": text("UID:GID of the top directory.", canonical("UID:GID", func(typed string) (string, error) {
			uid, gid, err := api.ParseOwner(typed)
			return api.FormatOwner(uid, gid), err
		})),
		"mode": text("Of the top directory.", canonical("four octal digits", func(typed string) (string, error) {
			mode, err := api.ParseMode(typed)
			return api.FormatMode(mode), err
		})),
		"time_machine": schema.BoolAttribute{Optional: true, Description: "Offer it as a Time Machine target."},
	}
}

func (m sharingModel) smbUsers() []string {
	entries := []string{}
	for _, element := range m.SMBUsers.Elements() {
		entries = append(entries, element.(types.String).ValueString())
	}
	return entries
}

// addChanges adds to an update the attributes that are configured, and differ from those in state.
func (m sharingModel) addChanges(state sharingModel, update *api.UpdateVolume) {
	if known(m.SMBUsers) && !m.SMBUsers.Equal(state.SMBUsers) {
		update.SMBUsers = new(m.smbUsers())
	}
	if !m.Owner.Equal(state.Owner) {
		update.Owner = m.Owner.ValueString()
	}
	if !m.Mode.Equal(state.Mode) {
		update.Mode = m.Mode.ValueString()
	}
	update.TimeMachine = configured(m.TimeMachine)
}

// follow copies what the appliance reports into the attributes that are configured. Another spelling of the users is
// not a difference.
func (m *sharingModel) follow(volume api.Volume) {
	if wanted, _ := api.CleanSMBUsers(m.smbUsers()); !m.SMBUsers.IsNull() && !slices.Equal(wanted, volume.SMBUsers) {
		var values []attr.Value
		for _, entry := range volume.SMBUsers {
			values = append(values, types.StringValue(entry))
		}
		m.SMBUsers = types.ListValueMust(types.StringType, values)
	}
	if !m.Owner.IsNull() {
		m.Owner = types.StringValue(volume.Owner)
	}
	if !m.Mode.IsNull() {
		m.Mode = types.StringValue(volume.Mode)
	}
	if !m.TimeMachine.IsNull() {
		m.TimeMachine = types.BoolValue(volume.TimeMachine)
	}
}

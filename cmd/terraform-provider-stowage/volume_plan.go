package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"stowage.dev/stowage/api"
)

// ValidateConfig refuses values that the appliance would normalize. Terraform treats a value that comes back changed
// as a failed create, and replaces the volume at the next apply.
func (r *volumeResource) ValidateConfig(
	ctx context.Context, req resource.ValidateConfigRequest, resp *resource.ValidateConfigResponse,
) {
	var config volumeModel
	if resp.Diagnostics.Append(req.Config.Get(ctx, &config)...); resp.Diagnostics.HasError() {
		return
	}
	if known(config.Protocols) && !canonicalProtocols(config.Protocols) {
		resp.Diagnostics.AddAttributeError(path.Root("protocols"), "Invalid protocols",
			"Give one or more of nfs4, nfs3 and smb for a file volume, or leave protocols out.")
	}
	if !config.ChosenCHAP.IsNull() && !config.CHAP.IsUnknown() && !config.CHAP.ValueBool() {
		resp.Diagnostics.AddAttributeError(path.Root("chosen_chap"), "CHAP is off", "Set chap = true as well.")
	}
	for key, value := range config.Labels.Elements() {
		if value.IsNull() {
			resp.Diagnostics.AddAttributeError(path.Root("labels").AtMapKey(key), "Invalid label",
				"A label can't be null. Give it a text, or leave it out.")
		}
	}
}

// canonicalProtocols reports whether the set has protocols, and the appliance would store each as it is written.
func canonicalProtocols(set types.Set) bool {
	for _, element := range set.Elements() {
		given := []api.Protocol{api.Protocol(element.(types.String).ValueString())}
		asBlock, _ := api.CleanProtocols(api.TypeBlock, given)
		asFile, _ := api.CleanProtocols(api.TypeFile, given)
		if !element.IsUnknown() && !slices.Equal(given, asBlock) && !slices.Equal(given, asFile) {
			return false
		}
	}
	return len(set.Elements()) > 0
}

// ModifyPlan checks a resize and warns of a replacement. It also copies the computed attributes that an update does
// not change into the plan, so that a resize doesn't disturb the resources that refer to them.
func (r *volumeResource) ModifyPlan(
	ctx context.Context, req resource.ModifyPlanRequest, resp *resource.ModifyPlanResponse,
) {
	if req.Plan.Raw.IsNull() {
		return
	}
	var plan, state volumeModel
	if resp.Diagnostics.Append(req.Plan.Get(ctx, &plan)...); resp.Diagnostics.HasError() {
		return
	}
	wanted, err := api.ParseSize(plan.Size.ValueString())
	if err == nil {
		wanted, err = api.CleanVolumeSize(api.VolumeType(plan.Type.ValueString()), wanted)
	}
	if known(plan.Size) && err != nil {
		resp.Diagnostics.AddAttributeError(path.Root("size"), "Invalid size", err.Error())
		return
	}
	if req.State.Raw.IsNull() {
		return
	}
	if resp.Diagnostics.Append(req.State.Get(ctx, &state)...); resp.Diagnostics.HasError() {
		return
	}

	if !plan.Type.Equal(state.Type) {
		resp.RequiresReplace.Append(path.Root("type"))
		resp.Diagnostics.AddWarning("This plan replaces a volume, and its data is lost", fmt.Sprintf(
			"Changing type deletes volume %s and makes a new one. "+
				"To keep the data, undo the change, or make a second volume with from = %[1]s.",
			state.Name))
		return
	}
	if kind := api.VolumeType(state.Type.ValueString()); !plan.Pool.Equal(state.Pool) {
		resp.Diagnostics.AddAttributeWarning(path.Root("pool"), "This plan moves a volume", api.MoveNotice(kind))
	}

	// A clone is independent of its source, so a change of from must not replace the clone and lose its data.
	if !plan.From.IsNull() && !state.From.IsNull() && !plan.From.Equal(state.From) {
		resp.Diagnostics.AddAttributeWarning(path.Root("from"), "The volume keeps its data", fmt.Sprintf(
			"from is used only when a volume is created. To discard volume %s and clone it again, apply with -replace.",
			state.Name))
	}

	if known(plan.Size) {
		if err := checkResize(plan, state, wanted); err != nil {
			resp.Diagnostics.AddAttributeError(path.Root("size"), "A volume can't shrink", fmt.Sprintf(
				"Volume %s has a size of %s, and the plan asks for %s: %v. Otherwise, set size to %[2]s or more.",
				state.Name, state.Size, plan.Size, err))
		}
		// A Kubernetes claim that refers to size_bytes needs its value at plan time.
		resp.Diagnostics.Append(resp.Plan.SetAttribute(ctx, path.Root("size_bytes"), wanted)...)
	}
	if plan.Name.Equal(state.Name) && plan.Protocols.Equal(state.Protocols) &&
		plan.CHAP.Equal(state.CHAP) && plan.ChosenCHAP.Equal(state.ChosenCHAP) &&
		plan.SMBUsers.Equal(state.SMBUsers) {
		for name := range endpointAttributes {
			var value types.String
			resp.Diagnostics.Append(req.State.GetAttribute(ctx, path.Root(name), &value)...)
			resp.Diagnostics.Append(resp.Plan.SetAttribute(ctx, path.Root(name), value)...)
		}
	}
}

// checkResize applies the appliance's rule, except for the check of the used space, which the state does not record.
// A shrink also needs allow_shrink, so that an apply does not undo growth that was made outside Terraform by accident.
func checkResize(plan, state volumeModel, sizeBytes int64) error {
	volume := api.Volume{
		Name: state.Name.ValueString(), Type: api.VolumeType(state.Type.ValueString()),
		SizeBytes: state.SizeBytes.ValueInt64(),
	}
	err := volume.CheckResize(sizeBytes)
	if err == nil && sizeBytes < volume.SizeBytes && !plan.AllowShrink.ValueBool() {
		return errors.New("to shrink it, set allow_shrink = true")
	}
	return err
}

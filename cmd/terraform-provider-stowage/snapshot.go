package main

import (
	"context"
	"fmt"

	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"stowage.dev/stowage/api"
)

type snapshotResource struct{ resourceClient }

type snapshotModel struct {
	ID        types.String `tfsdk:"id"`
	VolumeID  types.String `tfsdk:"volume_id"`
	Name      types.String `tfsdk:"name"`
	Source    types.String `tfsdk:"source"`
	SizeBytes types.Int64  `tfsdk:"size_bytes"`
}

func snapshotModelOf(snapshot api.Snapshot) snapshotModel {
	return snapshotModel{
		ID:        types.StringValue(snapshot.ID),
		VolumeID:  types.StringValue(snapshot.VolumeID),
		Name:      types.StringValue(snapshot.Name),
		Source:    types.StringValue(snapshot.VolumeID + "@" + snapshot.ID),
		SizeBytes: types.Int64Value(snapshot.SizeBytes),
	}
}

func (r *snapshotResource) Metadata(_ context.Context, _ resource.MetadataRequest, resp *resource.MetadataResponse) {
	resp.TypeName = "stowage_snapshot"
}

func (r *snapshotResource) Schema(_ context.Context, _ resource.SchemaRequest, resp *resource.SchemaResponse) {
	resp.Schema = schema.Schema{
		Description: "A snapshot, taken when this resource is created. Destroying it can't be undone.",
		Attributes: map[string]schema.Attribute{
			"id":        fixed("It never changes, and is the CSI handle."),
			"volume_id": volumeID(),
			"name": schema.StringAttribute{
				Required: true, PlanModifiers: replace, Validators: nameOf("snapshot"),
			},
			"source":     fixed("Give this to a volume's from, to clone the snapshot."),
			"size_bytes": schema.Int64Attribute{Computed: true, Description: "The volume's size when it was taken."},
		},
	}
}

func (r *snapshotResource) ModifyPlan(
	ctx context.Context, req resource.ModifyPlanRequest, resp *resource.ModifyPlanResponse,
) {
	if req.Plan.Raw.IsNull() || req.State.Raw.IsNull() {
		return
	}
	var plan, state snapshotModel
	resp.Diagnostics.Append(req.Plan.Get(ctx, &plan)...)
	resp.Diagnostics.Append(req.State.Get(ctx, &state)...)
	if !plan.Name.Equal(state.Name) || !plan.VolumeID.Equal(state.VolumeID) {
		resp.Diagnostics.AddWarning("This plan replaces a snapshot, and its data is lost",
			fmt.Sprintf("Snapshot %s is deleted permanently, and a new one is taken. "+
				"To keep it, add a second resource instead.", state.Name))
	}
}

func (r *snapshotResource) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	var model snapshotModel
	if resp.Diagnostics.Append(req.Plan.Get(ctx, &model)...); resp.Diagnostics.HasError() {
		return
	}
	snapshot, err := r.client.CreateSnapshot(ctx,
		api.CreateSnapshot{Volume: model.VolumeID.ValueString(), Name: model.Name.ValueString(), MustBeNew: true})
	if failed(&resp.Diagnostics, "take the snapshot", err) {
		return
	}
	resp.Diagnostics.Append(resp.State.Set(ctx, snapshotModelOf(snapshot))...)
	snapshot, err = r.client.WaitForSnapshot(ctx, snapshot, nil)
	if !failed(&resp.Diagnostics, "finish the snapshot", err) && snapshot.Caveat != "" {
		resp.Diagnostics.AddWarning("The snapshot is not one point in time", snapshot.Caveat)
	}
}

func (r *snapshotResource) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	var id string
	if resp.Diagnostics.Append(req.State.GetAttribute(ctx, path.Root("id"), &id)...); resp.Diagnostics.HasError() {
		return
	}
	snapshot, err := r.client.Snapshot(ctx, id)
	if api.CodeOf(err) == api.CodeNotFound {
		resp.State.RemoveResource(ctx)
	} else if !failed(&resp.Diagnostics, "read the snapshot", err) {
		resp.Diagnostics.Append(resp.State.Set(ctx, snapshotModelOf(snapshot))...)
	}
}

// Update is never planned: every argument replaces the snapshot.
func (r *snapshotResource) Update(_ context.Context, _ resource.UpdateRequest, resp *resource.UpdateResponse) {
	resp.Diagnostics.AddError("A snapshot can't change", "Take another one.")
}

func (r *snapshotResource) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	var id string
	if resp.Diagnostics.Append(req.State.GetAttribute(ctx, path.Root("id"), &id)...); !resp.Diagnostics.HasError() {
		failed(&resp.Diagnostics, "delete the snapshot", unlessGone(r.client.DeleteSnapshot(ctx, id)))
	}
}

// ImportState takes VOLUME@SNAPSHOT or an ID.
func (r *snapshotResource) ImportState(
	ctx context.Context, req resource.ImportStateRequest, resp *resource.ImportStateResponse,
) {
	resource.ImportStatePassthroughID(ctx, path.Root("id"), req, resp)
}

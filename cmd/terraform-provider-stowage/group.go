package main

import (
	"context"
	"slices"

	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"stowage.dev/stowage/api"
)

type groupResource struct{ resourceClient }

type groupModel struct {
	ID      types.String `tfsdk:"id"`
	Name    types.String `tfsdk:"name"`
	Members []string     `tfsdk:"members"`
	Widen   types.Bool   `tfsdk:"widen_on_remove"`
}

func (r *groupResource) Metadata(_ context.Context, _ resource.MetadataRequest, resp *resource.MetadataResponse) {
	resp.TypeName = "stowage_group"
}

func (r *groupResource) Schema(_ context.Context, _ resource.SchemaRequest, resp *resource.SchemaResponse) {
	resp.Schema = schema.Schema{
		Description: "A named group of clients. Removing a member cuts it off from the group's volumes.",
		Attributes: map[string]schema.Attribute{
			"id":   fixed("group:NAME, for a grant's who."),
			"name": schema.StringAttribute{Required: true, PlanModifiers: replace, Validators: nameOf("group")},
			"members": schema.SetAttribute{
				Required: true, ElementType: types.StringType, Description: "Addresses, ranges, CIDRs and IQNs.",
			},
			"widen_on_remove": widenAttribute("Let a member be removed"),
		},
	}
}

// ValidateConfig checks the members that are known at plan time.
func (r *groupResource) ValidateConfig(
	ctx context.Context, req resource.ValidateConfigRequest, resp *resource.ValidateConfigResponse,
) {
	var members types.Set
	resp.Diagnostics.Append(req.Config.GetAttribute(ctx, path.Root("members"), &members)...)
	for _, element := range members.Elements() {
		_, err := api.ParseMember("members", element.(types.String).ValueString())
		if err != nil && !element.IsUnknown() {
			resp.Diagnostics.AddAttributeError(path.Root("members"), "Invalid member", err.Error())
		}
	}
}

// spellings maps the canonical spelling of each member to the one in the model.
func (m groupModel) spellings() map[string]string {
	written := map[string]string{}
	for _, text := range m.Members {
		member, _ := api.ParseMember("members", text)
		written[member.Text] = text
	}
	return written
}

func (r *groupResource) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	var model groupModel
	if resp.Diagnostics.Append(req.Plan.Get(ctx, &model)...); resp.Diagnostics.HasError() {
		return
	}
	request := api.CreateGroup{Name: model.Name.ValueString(), Members: model.Members, MustBeNew: true}
	if group, err := r.client.CreateGroup(ctx, request); !failed(&resp.Diagnostics, "create the group", err) {
		model.ID = types.StringValue(api.GroupPrefix + group.Name)
		resp.Diagnostics.Append(resp.State.Set(ctx, model)...)
	}
}

func (r *groupResource) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	var model groupModel
	if resp.Diagnostics.Append(req.State.Get(ctx, &model)...); resp.Diagnostics.HasError() {
		return
	}
	group, err := r.client.Group(ctx, model.Name.ValueString())
	if api.CodeOf(err) == api.CodeNotFound {
		resp.State.RemoveResource(ctx)
		return
	}
	if failed(&resp.Diagnostics, "read the group", err) {
		return
	}
	// Keep each member as it was written, so that another spelling is not a difference.
	members, written := []string{}, model.spellings()
	for _, text := range model.Members {
		if member, _ := api.ParseMember("members", text); slices.Contains(group.Members, member.Text) {
			members = append(members, text)
		}
	}
	for _, member := range group.Members {
		if written[member] == "" {
			members = append(members, member)
		}
	}
	model.ID, model.Members = types.StringValue(api.GroupPrefix+group.Name), members
	resp.Diagnostics.Append(resp.State.Set(ctx, model)...)
}

func (r *groupResource) Update(ctx context.Context, req resource.UpdateRequest, resp *resource.UpdateResponse) {
	var plan, state groupModel
	resp.Diagnostics.Append(req.Plan.Get(ctx, &plan)...)
	if resp.Diagnostics.Append(req.State.Get(ctx, &state)...); resp.Diagnostics.HasError() {
		return
	}
	request, wanted := api.UpdateGroup{Add: plan.Members, Widen: plan.Widen.ValueBool()}, plan.spellings()
	for member := range state.spellings() {
		if wanted[member] == "" {
			request.Remove = append(request.Remove, member)
		}
	}
	_, err := r.client.UpdateGroup(ctx, plan.Name.ValueString(), request)
	if !failed(&resp.Diagnostics, "change the group", adviseWiden(err, "widen_on_remove")) {
		resp.Diagnostics.Append(resp.State.Set(ctx, plan)...)
	}
}

func (r *groupResource) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	var name string
	if resp.Diagnostics.Append(req.State.GetAttribute(ctx, path.Root("name"), &name)...); !resp.Diagnostics.HasError() {
		failed(&resp.Diagnostics, "delete the group", unlessGone(r.client.DeleteGroup(ctx, name)))
	}
}

// ImportState takes a group's name.
func (r *groupResource) ImportState(
	ctx context.Context, req resource.ImportStateRequest, resp *resource.ImportStateResponse,
) {
	resource.ImportStatePassthroughID(ctx, path.Root("name"), req, resp)
}

package main

import (
	"context"

	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/stringdefault"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"stowage.dev/stowage/api"
)

type receiverResource struct{ resourceClient }

type receiverModel struct {
	Name     types.String `tfsdk:"name"`
	URL      types.String `tfsdk:"url"`
	Format   types.String `tfsdk:"format"`
	Severity types.String `tfsdk:"severity"`
	CA       types.String `tfsdk:"ca"`
}

func (r *receiverResource) Metadata(_ context.Context, _ resource.MetadataRequest, resp *resource.MetadataResponse) {
	resp.TypeName = "stowage_receiver"
}

func (r *receiverResource) Schema(_ context.Context, _ resource.SchemaRequest, resp *resource.SchemaResponse) {
	resp.Schema = schema.Schema{
		Description: "A mailbox or a webhook to which events are sent. Any change replaces it.",
		Attributes: map[string]schema.Attribute{
			"name": schema.StringAttribute{Required: true, PlanModifiers: replace, Validators: nameOf("receiver")},
			"url": schema.StringAttribute{
				Required: true, Sensitive: true, PlanModifiers: replace,
				Description: "A webhook's URL, or smtp://USER:PASSWORD@HOST?from=ADDRESS&to=ADDRESS.",
			},
			"format": schema.StringAttribute{
				Optional: true, PlanModifiers: replace, Description: "If left out, it follows from the URL.",
				Validators: canonical("mail, json, slack or ntfy", api.CleanNotificationFormat),
			},
			"severity": schema.StringAttribute{
				Optional: true, Computed: true, Default: stringdefault.StaticString(string(api.SeverityWarning)),
				PlanModifiers: replace, Description: "The lowest severity to send.",
				Validators: canonical("info, warning or error", api.CleanSeverity),
			},
			"ca": schema.StringAttribute{
				Optional: true, PlanModifiers: replace,
				Description: "PEM certificates to trust in place of the system's.",
			},
		},
	}
}

func (r *receiverResource) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	var m receiverModel
	if resp.Diagnostics.Append(req.Plan.Get(ctx, &m)...); resp.Diagnostics.HasError() {
		return
	}
	_, err := r.client.AddReceiver(ctx, api.AddReceiver{
		Name: m.Name.ValueString(), URL: m.URL.ValueString(), Format: api.NotificationFormat(m.Format.ValueString()),
		Severity: api.Severity(m.Severity.ValueString()), CA: m.CA.ValueString(),
	})
	if !failed(&resp.Diagnostics, "add the receiver", err) {
		resp.Diagnostics.Append(resp.State.Set(ctx, m)...)
	}
}

func (r *receiverResource) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	var m receiverModel
	if resp.Diagnostics.Append(req.State.Get(ctx, &m)...); resp.Diagnostics.HasError() {
		return
	}
	receiver, err := r.client.Receiver(ctx, m.Name.ValueString())
	if api.CodeOf(err) == api.CodeNotFound {
		resp.State.RemoveResource(ctx)
	} else if !failed(&resp.Diagnostics, "read the receiver", err) {
		if m.Severity = types.StringValue(string(receiver.Severity)); !m.Format.IsNull() {
			m.Format = types.StringValue(string(receiver.Format))
		}
		resp.Diagnostics.Append(resp.State.Set(ctx, m)...)
	}
}

// Update is never called, since every attribute forces a replacement.
func (r *receiverResource) Update(context.Context, resource.UpdateRequest, *resource.UpdateResponse) {
}

func (r *receiverResource) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	var name string
	if resp.Diagnostics.Append(req.State.GetAttribute(ctx, path.Root("name"), &name)...); !resp.Diagnostics.HasError() {
		failed(&resp.Diagnostics, "remove the receiver", unlessGone(r.client.RemoveReceiver(ctx, name)))
	}
}

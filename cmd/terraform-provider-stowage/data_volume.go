package main

import (
	"context"

	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-framework/datasource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"stowage.dev/stowage/api"
)

type volumeData struct{ dataClient }

type volumeDataModel struct {
	volumeAttributes
	State     types.String `tfsdk:"state"`
	UsedBytes types.Int64  `tfsdk:"used_bytes"`
}

func (d *volumeData) Metadata(_ context.Context, _ datasource.MetadataRequest, resp *datasource.MetadataResponse) {
	resp.TypeName = "stowage_volume"
}

func (d *volumeData) Schema(_ context.Context, _ datasource.SchemaRequest, resp *datasource.SchemaResponse) {
	attributes := map[string]schema.Attribute{
		"name":       schema.StringAttribute{Required: true, Description: "The volume's name or ID."},
		"id":         schema.StringAttribute{Computed: true},
		"type":       schema.StringAttribute{Computed: true},
		"pool":       schema.StringAttribute{Computed: true},
		"state":      schema.StringAttribute{Computed: true},
		"size_bytes": schema.Int64Attribute{Computed: true},
		"used_bytes": schema.Int64Attribute{Computed: true},
		"protocols":  schema.SetAttribute{Computed: true, ElementType: types.StringType},
		"labels":     schema.MapAttribute{Computed: true, ElementType: types.StringType},
		"cache":      schema.StringAttribute{Computed: true},
		"chap":       schema.BoolAttribute{Computed: true},
	}
	for name, endpoint := range endpointAttributes {
		attributes[name] = schema.StringAttribute{
			Computed: true, Sensitive: endpoint.secret, Description: endpoint.description,
		}
	}
	resp.Schema = schema.Schema{
		Description: "An existing volume. A viewer's token gets no secrets.", Attributes: attributes,
	}
}

func (d *volumeData) Read(ctx context.Context, req datasource.ReadRequest, resp *datasource.ReadResponse) {
	var model volumeDataModel
	if resp.Diagnostics.Append(req.Config.Get(ctx, &model)...); resp.Diagnostics.HasError() {
		return
	}
	asked := model.Name
	volume, err := d.client.VolumeWithSecrets(ctx, asked.ValueString())
	if api.CodeOf(err) == api.CodeForbidden {
		volume, err = d.client.Volume(ctx, asked.ValueString())
	}
	if failed(&resp.Diagnostics, "read the volume", err) {
		return
	}
	model = volumeDataModel{
		attributesOf(volume), types.StringValue(string(volume.State)), types.Int64Value(volume.UsedBytes),
	}
	model.Name = asked
	resp.Diagnostics.Append(resp.State.Set(ctx, model)...)
}

package main

import (
	"context"
	"errors"

	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-framework/datasource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/api/client"
)

type poolData struct{ dataClient }

type poolModel struct {
	Name           types.String `tfsdk:"name"`
	ID             types.String `tfsdk:"id"`
	State          types.String `tfsdk:"state"`
	Filesystem     types.String `tfsdk:"filesystem"`
	Reflinks       types.Bool   `tfsdk:"reflinks"`
	TotalBytes     types.Int64  `tfsdk:"total_bytes"`
	PromisedBytes  types.Int64  `tfsdk:"promised_bytes"`
	AvailableBytes types.Int64  `tfsdk:"available_bytes"`
}

func (d *poolData) Metadata(_ context.Context, _ datasource.MetadataRequest, resp *datasource.MetadataResponse) {
	resp.TypeName = "stowage_pool"
}

func (d *poolData) Schema(_ context.Context, _ datasource.SchemaRequest, resp *datasource.SchemaResponse) {
	resp.Schema = schema.Schema{
		Description: "A pool and its capacity.",
		Attributes: map[string]schema.Attribute{
			"name": schema.StringAttribute{
				Optional: true, Computed: true, Validators: nameOf("pool"),
				Description: "The default pool if left out.",
			},
			"id":         schema.StringAttribute{Computed: true},
			"state":      schema.StringAttribute{Computed: true, Description: "online or offline."},
			"filesystem": schema.StringAttribute{Computed: true},
			"reflinks": schema.BoolAttribute{
				Computed: true, Description: "Whether snapshots share blocks with their volume.",
			},
			"total_bytes": schema.Int64Attribute{Computed: true},
			"promised_bytes": schema.Int64Attribute{
				Computed: true, Description: "The provisioned space: the sum of the volumes' sizes.",
			},
			"available_bytes": schema.Int64Attribute{
				Computed: true, Description: "The size of the largest volume that can be created now.",
			},
		},
	}
}

func (d *poolData) Read(ctx context.Context, req datasource.ReadRequest, resp *datasource.ReadResponse) {
	var model poolModel
	if resp.Diagnostics.Append(req.Config.Get(ctx, &model)...); resp.Diagnostics.HasError() {
		return
	}
	pool, err := d.find(ctx, model.Name)
	if failed(&resp.Diagnostics, "read the pool", err) {
		return
	}
	resp.Diagnostics.Append(resp.State.Set(ctx, poolModel{
		Name:           types.StringValue(pool.Name),
		ID:             types.StringValue(pool.ID),
		State:          types.StringValue(string(pool.State)),
		Filesystem:     types.StringValue(pool.Filesystem),
		Reflinks:       types.BoolValue(pool.Abilities.Reflinks),
		TotalBytes:     types.Int64Value(pool.Space.TotalBytes),
		PromisedBytes:  types.Int64Value(pool.Space.PromisedBytes),
		AvailableBytes: types.Int64Value(pool.Space.AvailableBytes),
	})...)
}

func (d *poolData) find(ctx context.Context, name types.String) (api.Pool, error) {
	if !name.IsNull() {
		return d.client.Pool(ctx, name.ValueString())
	}
	pools, err := client.All(func(paging api.Paging) (api.Page[api.Pool], error) { return d.client.Pools(ctx, paging) })
	if err != nil {
		return api.Pool{}, err
	}
	for _, pool := range pools {
		if pool.Default {
			return pool, nil
		}
	}
	return api.Pool{}, errors.New("the appliance has no default pool; give a name, or run `stowage pool set-default`")
}

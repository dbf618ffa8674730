package main

import (
	"context"
	"regexp"

	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/mapdefault"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/planmodifier"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/stringplanmodifier"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"stowage.dev/stowage/api"
)

var (
	keep    = []planmodifier.String{stringplanmodifier.UseStateForUnknown()}
	replace = []planmodifier.String{stringplanmodifier.RequiresReplace()}
)

// fixed is an attribute that the appliance sets once.
func fixed(description string) schema.StringAttribute {
	return schema.StringAttribute{Computed: true, PlanModifiers: keep, Description: description}
}

// volumeID is the attribute that refers to a volume. It accepts only an ID: an import cannot know whether the
// configuration uses the name or the ID, and a name can be reused by another volume.
func volumeID() schema.StringAttribute {
	return schema.StringAttribute{
		Required: true, PlanModifiers: replace, Description: "The volume's ID.",
		Validators: matching(`^[0-9a-f]{24}$`, "a volume's ID, such as stowage_volume.NAME.id"),
	}
}

func labelsAttribute() schema.MapAttribute {
	return schema.MapAttribute{
		Optional: true, Computed: true, ElementType: types.StringType,
		Default: mapdefault.StaticValue(labelsValue(nil)),
	}
}

func labelsValue(labels map[string]string) types.Map {
	values := map[string]attr.Value{}
	for key, value := range labels {
		values[key] = types.StringValue(value)
	}
	return types.MapValueMust(types.StringType, values)
}

func labelsOf(value types.Map) map[string]string {
	labels := map[string]string{}
	for key, element := range value.Elements() {
		labels[key] = element.(types.String).ValueString()
	}
	return labels
}

func protocolsValue(protocols []api.Protocol) types.Set {
	var values []attr.Value
	for _, protocol := range protocols {
		values = append(values, types.StringValue(string(protocol)))
	}
	return types.SetValueMust(types.StringType, values)
}

func protocolsOf(value types.Set) []api.Protocol {
	var protocols []api.Protocol
	for _, element := range value.Elements() {
		protocols = append(protocols, api.Protocol(element.(types.String).ValueString()))
	}
	return protocols
}

// textOrNull returns null for an empty string, which marks a value that the volume doesn't have.
func textOrNull(text string) types.String {
	if text == "" {
		return types.StringNull()
	}
	return types.StringValue(text)
}

// lowerCase refuses a name that the appliance would store in another spelling: Terraform requires a
// value to come back as it was written.
var lowerCase = matching(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`, "1 to 63 lower-case letters, digits and inner hyphens")

func matching(expression, description string) []validator.String {
	return []validator.String{pattern{regexp.MustCompile(expression), description}}
}

type pattern struct {
	expression  *regexp.Regexp
	description string
}

func (p pattern) Description(context.Context) string         { return p.description }
func (p pattern) MarkdownDescription(context.Context) string { return p.description }

func (p pattern) ValidateString(_ context.Context, req validator.StringRequest, resp *validator.StringResponse) {
	if value := req.ConfigValue; known(value) && !p.expression.MatchString(value.ValueString()) {
		resp.Diagnostics.AddAttributeError(req.Path, "Invalid value", value.String()+" is not "+p.description+".")
	}
}

func known(value attr.Value) bool { return !value.IsNull() && !value.IsUnknown() }

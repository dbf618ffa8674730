package main

import (
	"github.com/hashicorp/terraform-plugin-framework/types"

	"stowage.dev/stowage/api"
)

// volumeFacts is what the resource and the data source both say of a volume.
type volumeFacts struct {
	ID        types.String `tfsdk:"id"`
	Name      types.String `tfsdk:"name"`
	Type      types.String `tfsdk:"type"`
	Pool      types.String `tfsdk:"pool"`
	SizeBytes types.Int64  `tfsdk:"size_bytes"`
	Protocols types.Set    `tfsdk:"protocols"`
	Labels    types.Map    `tfsdk:"labels"`
	CHAP      types.Bool   `tfsdk:"chap"`

	Host             types.String `tfsdk:"host"`
	ISCSITarget      types.String `tfsdk:"iscsi_target"`
	CHAPUser         types.String `tfsdk:"chap_user"`
	CHAPSecret       types.String `tfsdk:"chap_secret"`
	CHAPTargetUser   types.String `tfsdk:"chap_target_user"`
	CHAPTargetSecret types.String `tfsdk:"chap_target_secret"`
	NFSPath          types.String `tfsdk:"nfs_path"`
	SMBShare         types.String `tfsdk:"smb_share"`
	SMBUser          types.String `tfsdk:"smb_user"`
	SMBPassword      types.String `tfsdk:"smb_password"`
}

// endpointAttributes lists the facts that say how to reach a volume. They change only with its protocols.
var endpointAttributes = map[string]struct {
	description string
	secret      bool
}{
	"host":               {"Where clients reach the volume.", false},
	"iscsi_target":       {"The target's IQN.", false},
	"chap_user":          {"The initiator's CHAP name.", false},
	"chap_secret":        {"The initiator's CHAP secret.", true},
	"chap_target_user":   {"The target's name, for mutual CHAP.", false},
	"chap_target_secret": {"The target's secret, for mutual CHAP.", true},
	"nfs_path":           {"The path to mount.", false},
	"smb_share":          {"The share's name.", false},
	"smb_user":           {"The share's user.", false},
	"smb_password":       {"The share's password.", true},
}

func factsOf(volume api.Volume) volumeFacts {
	facts := volumeFacts{
		ID:        types.StringValue(volume.ID),
		Name:      types.StringValue(volume.Name),
		Type:      types.StringValue(string(volume.Type)),
		Pool:      types.StringValue(volume.Pool),
		SizeBytes: types.Int64Value(volume.SizeBytes),
		Protocols: protocolsValue(volume.Protocols),
		Labels:    labelsValue(volume.Labels),
		CHAP:      types.BoolValue(volume.ISCSI != nil && volume.ISCSI.CHAP != nil),
	}
	if iscsi := volume.ISCSI; iscsi != nil {
		facts.Host, facts.ISCSITarget = textOrNull(iscsi.Host), textOrNull(iscsi.Target)
		if chap := iscsi.CHAP; chap != nil {
			facts.CHAPUser, facts.CHAPSecret = textOrNull(chap.User), textOrNull(chap.Secret)
			facts.CHAPTargetUser, facts.CHAPTargetSecret = textOrNull(chap.TargetUser), textOrNull(chap.TargetSecret)
		}
	}
	if nfs := volume.NFS; nfs != nil {
		facts.Host, facts.NFSPath = textOrNull(nfs.Host), textOrNull(nfs.Path)
	}
	if smb := volume.SMB; smb != nil {
		facts.Host, facts.SMBShare = textOrNull(smb.Host), textOrNull(smb.Share)
		facts.SMBUser, facts.SMBPassword = textOrNull(smb.User), textOrNull(smb.Password)
	}
	return facts
}

type volumeModel struct {
	volumeFacts
	Size types.String `tfsdk:"size"`
	From types.String `tfsdk:"from"`
}

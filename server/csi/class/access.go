package class

import (
	"slices"
	"strconv"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"stowage.dev/stowage/api"
)

// The filesystems of a block volume.
const (
	Ext4 = "ext4"
	XFS  = "xfs"
)

// maxOptionBytes limits the total length of the mount options, as the CSI specification does.
const maxOptionBytes = 4096

// Access describes how a pod uses a volume. It is the parsed form of a CSI VolumeCapability.
type Access struct {
	Raw       bool   // The pod gets a block device, not a filesystem.
	FSType    string // For a block volume. Empty accepts the existing filesystem, or creates ext4.
	Options   []string
	ReadOnly  bool
	ManyNodes bool
	OnePod    bool // ReadWriteOncePod.
	FSGroup   *int // The pod's fsGroup, or nil if it has none.
}

// refusedOptions lists the mount options that the driver refuses, by the reason.
var refusedOptions = map[string][]string{
	"it can drop writes while the appliance is unreachable": {"soft", "softerr", "nohard"},
	"the driver sets it itself": {
		"addr", "ip", "port", "unc", "user", "username", "pass", "password", "password2",
		"cred", "credentials", "guest",
	},
	"it would do something other than mount the volume": {
		"bind", "rbind", "move", "remount", "loop", "offset", "helper", "uhelper",
	},
}

// ParseAccess parses a capability. [Access.Check] then says whether a protocol supports it.
func ParseAccess(capability *csi.VolumeCapability) (Access, error) {
	if capability.GetAccessType() == nil {
		return Access{}, api.Errorf(api.CodeInvalid, "the request has no volume capability with an access type")
	}
	access := Access{
		Raw:    capability.GetBlock() != nil,
		FSType: strings.ToLower(strings.TrimSpace(capability.GetMount().GetFsType())),
	}
	switch mode := capability.GetAccessMode().GetMode(); mode {
	case csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER, csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER:
	case csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER:
		access.OnePod = true
	case csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY:
		access.ReadOnly = true
	case csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY:
		access.ReadOnly, access.ManyNodes = true, true
	case csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER:
		access.ManyNodes = true
	default:
		return Access{}, api.Errorf(api.CodeInvalid,
			"access mode %s is not supported; use ReadWriteOnce, ReadWriteOncePod, ReadOnlyMany or ReadWriteMany", mode)
	}
	if group := capability.GetMount().GetVolumeMountGroup(); group != "" {
		gid, err := strconv.ParseUint(group, 10, 31)
		if err != nil {
			return Access{}, api.Errorf(api.CodeInvalid, "the volume mount group is %.64q; give a numeric group ID",
				group)
		}
		access.FSGroup = new(int(gid))
	}
	options := strings.Join(capability.GetMount().GetMountFlags(), ",")
	if len(options) > maxOptionBytes {
		return Access{}, api.Errorf(api.CodeInvalid, "the mount options are longer than %d bytes", maxOptionBytes)
	}
	for option := range strings.SplitSeq(options, ",") {
		if option = strings.TrimSpace(option); option != "" {
			access.Options = append(access.Options, option)
		}
	}
	return access, nil
}

// Check returns an error if a volume cannot be used in this way over protocol.
func (a Access) Check(protocol Protocol) error {
	switch {
	case protocol != ISCSI && a.Raw:
		return api.Errorf(api.CodeInvalid,
			"protocol %s shares files, and volumeMode: Block needs a disk; "+
				"use a class with protocol: iscsi, such as stowage-block", protocol)
	case protocol == ISCSI && !a.Raw && a.ManyNodes && !a.ReadOnly:
		return api.Errorf(api.CodeInvalid,
			"a filesystem on iSCSI is destroyed if two nodes write to it; "+
				"for ReadWriteMany use a class with protocol: nfs, such as stowage-shared")
	case protocol == ISCSI && !slices.Contains([]string{"", Ext4, XFS}, a.FSType):
		return api.Errorf(api.CodeInvalid, "filesystem %.64q is not supported; use ext4 or xfs", a.FSType)
	}
	// An option's value may be a secret, so the messages contain only its name.
	for _, option := range a.Options {
		name, value, _ := strings.Cut(strings.ToLower(option), "=")
		for reason, names := range refusedOptions {
			if slices.Contains(names, name) {
				return api.Errorf(api.CodeInvalid, "mount option %q is refused, since %s; remove it", name, reason)
			}
		}
		if protocol == NFS && (name == "vers" || name == "nfsvers") &&
			!slices.Contains([]string{"4", "4.1", "4.2"}, value) {
			return api.Errorf(api.CodeInvalid,
				"mount option %q must be 4.1 or 4.2, because pods that share files need NFSv4's locks", name)
		}
	}
	return nil
}

// HasOption reports whether one of the named mount options is given, with or without a value.
func (a Access) HasOption(names ...string) bool {
	return slices.ContainsFunc(a.Options, func(option string) bool {
		name, _, _ := strings.Cut(option, "=")
		return slices.Contains(names, name)
	})
}

// Require returns an error if a request's field is empty.
func Require(field, value string) error {
	if value == "" {
		return api.Errorf(api.CodeInvalid, "the request has no %s", field)
	}
	return nil
}

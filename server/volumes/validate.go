package volumes

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"stowage.dev/stowage/api"
)

// The limits of what may be asked for.
const (
	minSizeBytes = 1 << 20
	maxSizeBytes = 1 << 50

	minInodes = 64
	maxInodes = 1 << 40

	maxLabels          = 64
	maxLabelValueBytes = 1024
	maxGrants          = 1024
	maxVolumes         = 100_000 // With those in the trash.
	maxSnapshots       = 1_000   // Of one volume.
	maxPools           = 64
	maxPoolAdds        = 8 // Under way at once.
	maxNodes           = 10_000
	maxNodeAddresses   = 16
	minOvercommit      = 0.01
	maxOvercommit      = 100
)

var labelKeyPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._/-]{0,316}$`) // As long as Kubernetes allows.

// sambaSections are names that smb.conf keeps for itself.
var sambaSections = []string{"global", "globals", "homes", "printers"}

func invalid(field, format string, args ...any) *api.Error {
	return api.Errorf(api.CodeInvalid, format, args...).At(field)
}

func cleanType(typed api.VolumeType) (api.VolumeType, error) {
	kind := api.VolumeType(strings.ToLower(string(typed)))
	if kind != api.TypeBlock && kind != api.TypeFile {
		return "", invalid("type", "%.40q is not a type of volume; use block for a disk, or file for a shared folder", typed)
	}
	return kind, nil
}

// cleanSize rounds a disk up to whole blocks.
func cleanSize(kind api.VolumeType, sizeBytes int64) (int64, error) {
	if sizeBytes < minSizeBytes || sizeBytes > maxSizeBytes {
		return 0, invalid("size_bytes", "a volume cannot have %d bytes; give a size from 1 MiB to 1 PiB, with its unit, such as 10GiB", sizeBytes)
	}
	if kind == api.TypeBlock {
		sizeBytes += -sizeBytes & (api.BlockBytes - 1)
	}
	return sizeBytes, nil
}

func checkInodeLimit(kind api.VolumeType, limit int64) error {
	switch {
	case kind != api.TypeFile:
		return invalid("inode_limit", "a block volume has no limit of inodes; leave it out")
	case limit < minInodes || limit > maxInodes:
		return invalid("inode_limit", "a volume cannot have a limit of %d inodes; give %d to %d", limit, minInodes, int64(maxInodes))
	}
	return nil
}

// cleanLabels returns a copy of labels, or nil if there are none.
func cleanLabels(labels map[string]string) (map[string]string, error) {
	if len(labels) == 0 {
		return nil, nil
	}
	if len(labels) > maxLabels {
		return nil, api.Errorf(api.CodeTooLarge, "%d labels are too many; give at most %d", len(labels), maxLabels).At("labels")
	}
	for key, value := range labels {
		switch {
		case !labelKeyPattern.MatchString(key):
			return nil, invalid("labels", "%.70q cannot be the key of a label; start with a letter or a digit, and go on with up to 316 of those or . _ / -", key)
		case len(value) > maxLabelValueBytes:
			return nil, api.Errorf(api.CodeTooLarge, "label %q has %d bytes; shorten it to %d", key, len(value), maxLabelValueBytes).At("labels")
		case !isOneLine(value):
			return nil, invalid("labels", "label %q holds a control character or is not UTF-8; give one line of text", key)
		}
	}
	return maps.Clone(labels), nil
}

func isOneLine(text string) bool {
	return utf8.ValidString(text) && !strings.ContainsFunc(text, unicode.IsControl)
}

// cleanProtocols returns the protocols of a volume in a fixed order, so that two lists can be compared.
func cleanProtocols(kind api.VolumeType, typed []api.Protocol) ([]api.Protocol, error) {
	offered, hint := []api.Protocol{api.ProtocolISCSI}, "iscsi"
	if kind == api.TypeFile {
		offered, hint = []api.Protocol{api.ProtocolNFS4, api.ProtocolNFS3, api.ProtocolSMB}, "nfs4, nfs3 or smb"
	}
	if len(typed) == 0 {
		return offered[:1], nil
	}
	wanted := map[api.Protocol]bool{}
	for _, word := range typed {
		protocol := api.Protocol(strings.ToLower(strings.TrimSpace(string(word))))
		if protocol == "nfs" {
			protocol = api.ProtocolNFS4
		}
		if !slices.Contains(offered, protocol) {
			return nil, invalid("protocols", "a %s volume cannot be served over %.40q; use %s", kind, word, hint)
		}
		wanted[protocol] = true
	}
	return slices.DeleteFunc(offered, func(p api.Protocol) bool { return !wanted[p] }), nil
}

func checkShareName(name, field string) error {
	if slices.Contains(sambaSections, name) {
		return invalid(field, "volume %q cannot be shared over SMB, since Samba keeps that name for itself; choose another name", name)
	}
	return nil
}

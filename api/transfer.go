package api

import (
	"slices"
	"strings"
)

// ImportFormat is the format of the data that a volume is imported from.
type ImportFormat string

// The formats. A directory is sent as a tar archive.
const (
	FormatRaw   ImportFormat = "raw"
	FormatQcow2 ImportFormat = "qcow2"
	FormatVMDK  ImportFormat = "vmdk"
	FormatVDI   ImportFormat = "vdi"
	FormatVHD   ImportFormat = "vhd"
	FormatVHDX  ImportFormat = "vhdx"
	FormatTar   ImportFormat = "tar" // It may be compressed with gzip or bzip2.
)

// ImportFormats lists the formats.
var ImportFormats = []ImportFormat{FormatRaw, FormatQcow2, FormatVMDK, FormatVDI, FormatVHD, FormatVHDX, FormatTar}

// CleanImportFormat validates a format, which may be empty. It also takes qemu-img's name for VHD.
func CleanImportFormat(typed ImportFormat) (ImportFormat, error) {
	format := ImportFormat(strings.TrimPrefix(Fold(strings.TrimSpace(string(typed))), "."))
	if format == "vpc" {
		return FormatVHD, nil
	}
	if format != "" && !slices.Contains(ImportFormats, format) {
		return "", invalid("format", "%.40q is not a format; use raw, qcow2, vmdk, vdi, vhd, vhdx or tar", typed)
	}
	return format, nil
}

// VolumeType returns the type of the volume that the format becomes.
func (f ImportFormat) VolumeType() VolumeType {
	if f == FormatTar {
		return TypeFile
	}
	return TypeBlock
}

// NeedsConversion reports whether the appliance converts the format with qemu-img.
func (f ImportFormat) NeedsConversion() bool { return f != FormatRaw && f != FormatTar }

// ImportVolume is the request to create a volume from a path on the appliance.
type ImportVolume struct {
	Volume CreateVolume `json:"volume" doc:"The new volume. Its type and its size are optional."`
	Path   string       `json:"path" maxLength:"4096" doc:"An image, a tar archive or a directory on the appliance."`
	Format ImportFormat `json:"format,omitempty" doc:"raw, qcow2, vmdk, vdi, vhd, vhdx or tar. Default: detected."`
}

// UploadVolume is the request to create a volume from data that follows it.
type UploadVolume struct {
	// Volume is the new volume. It needs a size, unless the format [ImportFormat.NeedsConversion].
	Volume CreateVolume `json:"volume"`
	Format ImportFormat `json:"format"`
	// Sparse says that an image is sent as a stream of extents: see docs/importing.md.
	Sparse bool `json:"sparse,omitempty"`
	// SourceBytes is the most that the image's file has. A format that needs conversion requires it.
	SourceBytes int64 `json:"source_bytes,omitempty"`
	// DataBytes and Files are what the volume will hold, if that is known. They serve to show progress and to make
	// space.
	DataBytes int64 `json:"data_bytes,omitempty"`
	Files     int64 `json:"files,omitempty"`
}

// The parts of an upload, which is multipart/form-data, in their order.
const (
	UploadRequestPart = "request"
	UploadDataPart    = "data"
)

// ExportOptions choose what an export sends.
type ExportOptions struct {
	Snapshot string `query:"snapshot" maxLength:"100" doc:"One of the volume's snapshots. Default: a temporary one."`
	Sparse   bool   `query:"sparse" doc:"Send a disk as a stream of extents, which leaves out its holes."`
}

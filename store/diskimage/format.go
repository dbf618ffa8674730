package diskimage

import (
	"bytes"
	"io"
	"regexp"
)

const sectorBytes = 512

// The names of the formats that are, or may hold, a tar archive.
const (
	TarName   = "tar or OVA"
	GzipName  = "gzip"
	Bzip2Name = "bzip2"
)

// Format is a file format that must not be served as a raw disk. A client would see no partition table or
// filesystem in it, and its first write would destroy the format's metadata.
type Format struct {
	Name     string
	QemuName string // The name that qemu-img -f takes. It is empty if qemu-img cannot read the format.
	matches  func(first, last []byte) bool
}

// formats has the signatures from the probe functions in QEMU's block directory, followed by those of the archives
// in which images are distributed. LUKS is absent on purpose: an encrypted disk is raw, and its client unlocks it.
var formats = []Format{
	{"qcow", "qcow", hasSignature(0, "QFI\xfb\x00\x00\x00\x01")},
	{"qcow2", "qcow2", hasSignature(0, "QFI\xfb")},
	{"QED", "qed", hasSignature(0, "QED\x00")},
	{"VMDK", "vmdk", hasSignature(0, "KDMV")},
	{"VMDK", "vmdk", hasSignature(0, "COWD")},
	{"VMDK", "vmdk", func(first, _ []byte) bool { return vmdkDescriptor.Match(first) }},
	{"VMDK seSparse extent", "", hasSignature(0, "\xbe\xba\xfe\xca\x00\x00\x00\x00")},
	{"VDI", "vdi", hasSignature(64, "\x7f\x10\xda\xbe")},
	{"VHDX", "vhdx", hasSignature(0, "vhdxfile")},
	{"VHD", "vpc", hasSignature(0, "conectix")},
	{"VHD", "vpc", hasFooter("conectix")}, // A fixed-size VHD is raw data followed by this footer.
	{"Parallels", "parallels", hasSignature(0, "WithoutFreeSpace")},
	{"Parallels", "parallels", hasSignature(0, "WithouFreSpacExt")},
	{"Bochs", "bochs", hasSignature(0, "Bochs Virtual HD Image")},
	{"cloop", "cloop", hasSignature(0, "#!/bin/sh\n#V2.0 Format\n")},
	{"DMG", "dmg", hasFooter("koly")},

	{GzipName, "", hasSignature(0, "\x1f\x8b\x08")},
	{"xz", "", hasSignature(0, "\xfd7zXZ\x00")},
	{"Zstandard", "", hasSignature(0, "\x28\xb5\x2f\xfd")},
	{Bzip2Name, "", hasSignature(4, "1AY&SY")},
	{"ZIP", "", hasSignature(0, "PK\x03\x04")},
	{TarName, "", hasSignature(257, "ustar")},
}

// vmdkDescriptor matches the text file that lists a VMDK's extents: comments and blank lines, and then its version.
var vmdkDescriptor = regexp.MustCompile(`^(\x{FEFF})?((#.*| *\r?)\n)*version=[123]\r?\n`)

func hasSignature(offset int, signature string) func(first, last []byte) bool {
	return func(first, _ []byte) bool { return bytes.HasPrefix(first[offset:], []byte(signature)) }
}

func hasFooter(signature string) func(first, last []byte) bool {
	return func(_, last []byte) bool { return bytes.HasPrefix(last, []byte(signature)) }
}

// Detect returns the format whose signature is in the first or the last 512 bytes of a file, or nil for a raw image.
func Detect(file io.ReaderAt, sizeBytes int64) (*Format, error) {
	first, err := readAt(file, 0, sectorBytes)
	if err != nil {
		return nil, err
	}
	last, err := readAt(file, max(0, sizeBytes-sectorBytes), sectorBytes)
	if err != nil {
		return nil, err
	}
	for _, format := range formats {
		if format.matches(first, last) {
			return &format, nil
		}
	}
	return nil, nil
}

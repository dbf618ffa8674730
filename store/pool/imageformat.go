package pool

import (
	"bytes"
	"errors"
	"io"
	"os"
	"regexp"

	"golang.org/x/sys/unix"
)

// imageFormat is a file format that must not be served as a raw disk. A client would see no partition table or
// filesystem in it, and its first write would destroy the format's metadata.
type imageFormat struct {
	name     string
	qemuName string // The name that qemu-img -f takes. It is empty if qemu-img cannot read the format.
	matches  func(first, last []byte) bool
}

// imageFormats has the signatures from the probe functions in QEMU's block directory, followed by those of the archives
// in which images are distributed. LUKS is absent on purpose: an encrypted disk is raw, and its client unlocks it.
var imageFormats = []imageFormat{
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

	{"gzip", "", hasSignature(0, "\x1f\x8b\x08")},
	{"xz", "", hasSignature(0, "\xfd7zXZ\x00")},
	{"Zstandard", "", hasSignature(0, "\x28\xb5\x2f\xfd")},
	{"bzip2", "", hasSignature(4, "1AY&SY")},
	{"ZIP", "", hasSignature(0, "PK\x03\x04")},
	{"tar or OVA", "", hasSignature(257, "ustar")},
}

// vmdkDescriptor matches the text file that lists a VMDK's extents: comments and blank lines, and then its version.
var vmdkDescriptor = regexp.MustCompile(`^(\x{FEFF})?((#.*| *\r?)\n)*version=[123]\r?\n`)

func hasSignature(offset int, signature string) func(first, last []byte) bool {
	return func(first, _ []byte) bool { return bytes.HasPrefix(first[offset:], []byte(signature)) }
}

func hasFooter(signature string) func(first, last []byte) bool {
	return func(_, last []byte) bool { return bytes.HasPrefix(last, []byte(signature)) }
}

// requireRawImage refuses a file that has the signature of another format in its first or last 512 bytes.
func requireRawImage(path string, sizeBytes int64) error {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return errorf(ErrUnsuitable, "the appliance can't read %s: %w", path, err)
	}
	defer file.Close()
	first, last := make([]byte, sectorBytes), make([]byte, sectorBytes)
	if _, err := file.ReadAt(first, 0); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if _, err := file.ReadAt(last, max(0, sizeBytes-sectorBytes)); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	for _, format := range imageFormats {
		switch {
		case !format.matches(first, last):
		case format.qemuName == "":
			return errorf(ErrUnsuitable, "%s is a %s file, and only a raw image can be served; "+
				"extract the disk image first, and convert it with `qemu-img convert -O raw`", path, format.name)
		default:
			return errorf(ErrUnsuitable, "%s is a %s image, and only a raw image can be served; "+
				"convert it with `qemu-img convert -f %s -O raw %s NEW.img`, and adopt that",
				path, format.name, format.qemuName, ShellWord(path))
		}
	}
	return nil
}

// Package diskimage recognises the formats of disk images, and converts them to raw images with qemu-img.
//
// An image can name other files: a backing file, an external data file, or the extents of a VMDK. qemu-img opens the
// last two even to describe an image, and would copy any file of the appliance into a volume. So the headers are
// checked here before qemu-img first sees the image, and it is always told the format and to open no backing file.
package diskimage

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"regexp"
)

// ErrUnsuitable means that an image is damaged or not self-contained. The message says what to do instead.
var ErrUnsuitable = errors.New("the image can't be imported")

type unsuitableError struct{ error }

func (unsuitableError) Is(target error) bool { return target == ErrUnsuitable }

func unsuitablef(format string, args ...any) error {
	return unsuitableError{fmt.Errorf(format, args...)}
}

func notSelfContained(what string) error {
	return unsuitablef("it %s, and an import reads no other file; "+
		"first make it one file with `qemu-img convert -O qcow2 IMAGE NEW.qcow2`", what)
}

// headerChecks has the formats that can be converted, by their names in qemu-img. It refuses the differencing images
// of VDI and VHDX itself, without opening their parents.
var headerChecks = map[string]func(image io.ReaderAt, sizeBytes int64) error{
	"qcow2": checkQcow2, "vmdk": checkVMDK, "vpc": checkVHD,
	"vdi":  func(io.ReaderAt, int64) error { return nil },
	"vhdx": func(io.ReaderAt, int64) error { return nil },
}

// readAt returns a range of the image, with zeros for what lies beyond its end.
func readAt(image io.ReaderAt, offset int64, length int) ([]byte, error) {
	data := make([]byte, length)
	if _, err := image.ReadAt(data, offset); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return data, nil
}

// checkQcow2 follows QEMU's docs/interop/qcow2.txt.
func checkQcow2(image io.ReaderAt, _ int64) error {
	const versionAt, backingAt, encryptionAt, incompatibleAt, externalDataBit = 4, 8, 32, 72, 1 << 2
	header, err := readAt(image, 0, sectorBytes)
	switch order := binary.BigEndian; {
	case err != nil:
		return err
	case !bytes.HasPrefix(header, []byte("QFI\xfb")):
		return unsuitablef("it is not a qcow2 image")
	case order.Uint64(header[backingAt:]) != 0:
		return notSelfContained("has a backing file")
	case order.Uint32(header[versionAt:]) != 2 && order.Uint64(header[incompatibleAt:])&externalDataBit != 0:
		return notSelfContained("keeps its data in another file")
	case order.Uint32(header[encryptionAt:]) != 0:
		return unsuitablef("it is encrypted; decrypt it with `qemu-img convert` first")
	}
	return nil
}

var singleFileVMDK = regexp.MustCompile(`(?m)^createType *= *"(monolithicSparse|streamOptimized)"`)

// checkVMDK admits only a sparse extent with its own descriptor. QEMU reads an extent whose capacity is zero as a
// descriptor, and opens the files that it lists.
func checkVMDK(image io.ReaderAt, sizeBytes int64) error {
	const capacityAt, descriptorAt, descriptorBytes = 12, 28, 20 * sectorBytes
	header, err := readAt(image, 0, sectorBytes)
	if err != nil {
		return err
	}
	sector := binary.LittleEndian.Uint64(header[descriptorAt:])
	if !bytes.HasPrefix(header, []byte("KDMV")) || binary.LittleEndian.Uint64(header[capacityAt:]) == 0 ||
		sector == 0 || sector > uint64(sizeBytes/sectorBytes) {
		return notSelfContained("is only the descriptor or one extent of a VMDK")
	}
	descriptor, err := readAt(image, int64(sector)*sectorBytes, descriptorBytes)
	switch {
	case err != nil:
		return err
	case !singleFileVMDK.Match(descriptor):
		return notSelfContained("is only one extent of a VMDK")
	case bytes.Contains(descriptor, []byte("parentFileNameHint")):
		return notSelfContained("has a backing file")
	}
	return nil
}

// checkVHD refuses a differencing image, which QEMU would read as if its parent were empty. The footer is at the end,
// and a dynamic image has a copy at the start.
func checkVHD(image io.ReaderAt, sizeBytes int64) error {
	const typeAt, differencing = 60, 4
	for _, offset := range []int64{0, max(0, sizeBytes-sectorBytes)} {
		footer, err := readAt(image, offset, sectorBytes)
		if err != nil {
			return err
		}
		if bytes.HasPrefix(footer, []byte("conectix")) && binary.BigEndian.Uint32(footer[typeAt:]) == differencing {
			return unsuitablef("it is a differencing VHD; merge it into its parent first")
		}
	}
	return nil
}

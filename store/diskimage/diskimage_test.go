package diskimage

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"stowage.dev/stowage/test/need"
	"stowage.dev/stowage/test/require"
)

// Each image is refused by its header alone. qemu-img is off the PATH by then, so it can't have opened another file.
func TestAnImageThatNamesAnotherFileIsRefused(t *testing.T) {
	need.Program(t, "qemu-img")
	dir := t.TempDir()
	command := exec.Command("bash", "-euc", `create() { qemu-img create -q "$@"; }
		poke() { printf "$3" | dd of="$1" bs=1 seek="$2" conv=notrunc status=none; }
		create -f qcow2 base.qcow2 1M; create -f qcow2 -b base.qcow2 -F qcow2 backed.qcow2
		create -f qcow2 -o data_file=data.raw external.qcow2 1M
		create -f vmdk base.vmdk 1M; create -f vmdk -b base.vmdk -F vmdk backed.vmdk
		create -f vmdk -o subformat=monolithicFlat descriptor.vmdk 1M
		create -f vmdk -o subformat=twoGbMaxExtentSparse split.vmdk 1M
		cp base.vmdk empty.vmdk; poke empty.vmdk 12 '\0\0\0\0\0\0\0\0'
		create -f vpc child.vhd 1M; poke child.vhd 63 '\4'`)
	command.Dir = dir
	output, err := command.CombinedOutput()
	require.True(t, err == nil, "%v: %s", err, output)
	t.Setenv("PATH", "")
	for name, want := range map[string]string{
		"backed.qcow2": "has a backing file", "external.qcow2": "data in another file", "backed.vmdk": "backing file",
		"descriptor.vmdk": "only the descriptor", "split-s001.vmdk": "one extent", "empty.vmdk": "only the descriptor",
		"child.vhd": "differencing", "base.qcow2": "qemu-img is not installed",
		"base.vmdk": "qemu-img is not installed",
	} {
		file, err := os.Open(filepath.Join(dir, name))
		require.NoError(t, err)
		info, err := file.Stat()
		require.NoError(t, err)
		format, err := Detect(file, info.Size())
		require.NoError(t, err)
		_, err = Open(t.Context(), file, format.QemuName, false)
		require.Error(t, err, want)
		require.NoError(t, file.Close())
	}
}

func FuzzHeaders(f *testing.F) {
	f.Add([]byte("QFI\xfb\x00\x00\x00\x03"))
	f.Add([]byte("KDMV12345678\x01\x00\x00\x00\x00\x00\x00\x0012345678\x01\x00\x00\x00\x00\x00\x00\x00"))
	f.Add([]byte("# Disk DescriptorFile\nversion=1\ncreateType=\"monolithicSparse\"\nRW 1 FLAT \"other\" 0\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		image := bytes.NewReader(data)
		_, err := Detect(image, image.Size())
		require.NoError(t, err)
		for format, check := range headerChecks {
			err := check(image, image.Size())
			require.True(t, err == nil || errors.Is(err, ErrUnsuitable), "%s: %v", format, err)
			isDescriptor := format == "vmdk" && !bytes.HasPrefix(data, []byte("KDMV"))
			require.True(t, err != nil || !isDescriptor, "a descriptor is admitted")
		}
	})
}

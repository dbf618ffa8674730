package pool

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"stowage.dev/stowage/test/need"
)

func runProgram(t *testing.T, name string, args ...string) {
	t.Helper()
	if output, err := exec.Command(name, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s %q: %v\n%s", name, args, err, output)
	}
}

func TestImagesFromQemuImgAreRefusedWithACommandThatConvertsThem(t *testing.T) {
	t.Parallel()
	need.Program(t, "qemu-img")
	p, dir := add(t, Options{}), t.TempDir()
	raw, data := filepath.Join(dir, "raw"), bytes.Repeat([]byte("data"), mib/4)
	must(t, os.WriteFile(raw, data, 0o600))
	for _, format := range []string{
		"qcow", "qcow2", "qed", "vdi", "vdi -o static=on", "vhdx", "vpc", "vpc -o subformat=fixed", "parallels",
		"vmdk", "vmdk -o subformat=streamOptimized", "vmdk -o subformat=monolithicFlat",
	} {
		image := filepath.Join(t.TempDir(), "disk.img")
		runProgram(t, "qemu-img", append([]string{"convert", raw, image, "-O"}, strings.Fields(format)...)...)
		_, err := p.Inspect(image)
		wantError(t, err, ErrUnsuitable, "only a raw image")

		converted := image + ".raw"
		advice := strings.Fields(strings.Replace(strings.Split(err.Error(), "`")[1], "NEW.img", converted, 1))
		runProgram(t, advice[0], advice[1:]...)
		_, err = p.Inspect(converted)
		if got, _ := os.ReadFile(converted); err != nil || !bytes.HasPrefix(got, data) {
			t.Errorf("%s: %q gave an image of %d bytes, %v", format, advice, len(got), err)
		}
	}
}

func TestOtherFormatsAreRefusedAndRawDisksAccepted(t *testing.T) {
	var compressed, archive bytes.Buffer
	must(t, errors.Join(gzip.NewWriter(&compressed).Close(),
		tar.NewWriter(&archive).WriteHeader(&tar.Header{Name: "a"})))
	p, image := add(t, Options{}), filepath.Join(t.TempDir(), "disk.img")
	blank := strings.Repeat("\x00", 1024)
	for content, format := range map[string]string{
		"QFI\xfb" + blank[4:]: "qcow2",
		"COWD" + blank[4:]:    "VMDK",
		"\ufeff# Disk DescriptorFile\r\n\r\nversion=1\r\n": "VMDK",
		"Bochs Virtual HD Image" + blank:                   "Bochs",
		blank + "koly" + blank[:508]:                       "DMG",
		compressed.String():                                "gzip",
		archive.String():                                   "OVA",

		blank:                                 "",
		"LUKS\xba\xbe" + blank[6:]:            "",
		blank + "QFI\xfb" + blank[4:] + blank: "", // A disk may hold another image as a file.
	} {
		must(t, os.WriteFile(image, []byte(content), 0o600))
		if _, err := p.Inspect(image); format == "" {
			must(t, err)
		} else {
			wantError(t, err, ErrUnsuitable, format)
		}
	}
}

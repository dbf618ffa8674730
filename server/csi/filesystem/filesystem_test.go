package filesystem

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/csi/class"
	"stowage.dev/stowage/server/csi/host"
	"stowage.dev/stowage/test/need"
)

const imageBytes = 16 << 20

// fixture is an image file that stands in for a disk, and an inventory whose calls can fail.
type fixture struct {
	path    string
	content api.Content
	failing api.Content // A call that sets this content fails, and has no effect.
}

func newFixture(t *testing.T, content api.Content) *fixture {
	t.Helper()
	need.Program(t, "mkfs.ext4")
	b := &fixture{path: filepath.Join(t.TempDir(), "disk"), content: content}
	b.write(t, imageBytes-1, "\x00")
	direct, err := os.OpenFile(b.path, os.O_RDONLY|unix.O_DIRECT, 0)
	need.That(t, err == nil, "a temporary directory that allows O_DIRECT")
	direct.Close()
	return b
}

func (b *fixture) write(t *testing.T, offset int64, text string) {
	t.Helper()
	file, err := os.OpenFile(b.path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err == nil {
		_, err = file.WriteAt([]byte(text), offset)
	}
	if err := errors.Join(err, file.Close()); err != nil {
		t.Fatal(err)
	}
}

func (b *fixture) prepare(access class.Access) (string, error) {
	disk := Disk{Path: b.path, Content: b.content, SetContent: func(content api.Content) (api.Content, error) {
		if content == b.failing {
			return "", errors.New("no answer")
		}
		if b.content != api.ContentWritten {
			b.content = content
		}
		return b.content, nil
	}}
	return disk.Prepare(access)
}

// requireUnchanged fails the test if work changes any byte of the disk.
func (b *fixture) requireUnchanged(t *testing.T, work func()) {
	t.Helper()
	before, _ := os.ReadFile(b.path)
	work()
	if after, _ := os.ReadFile(b.path); len(before) == 0 || !bytes.Equal(before, after) {
		t.Error("the disk was changed")
	}
}

func TestDiskThatMayHoldDataIsNeverFormatted(t *testing.T) {
	for name, c := range map[string]struct {
		content api.Content
		access  class.Access
		setUp   func(*testing.T, *fixture)
	}{
		"written, and reads as zeros":  {content: api.ContentWritten},
		"of a content that is unknown": {content: "newer"},
		"read-only":                    {content: api.ContentBlank, access: class.Access{ReadOnly: true}},
		"with data at its start": {content: api.ContentBlank,
			setUp: func(t *testing.T, b *fixture) { b.write(t, 0, "LUKS") }},
		"with data at its end": {content: api.ContentBlank,
			setUp: func(t *testing.T, b *fixture) { b.write(t, imageBytes-1, "x") }},
		"with the appliance unreachable": {content: api.ContentBlank,
			setUp: func(_ *testing.T, b *fixture) { b.failing = api.ContentFormatting }},
		"whose read falls short": {content: api.ContentBlank, setUp: func(t *testing.T, b *fixture) {
			if err := os.Truncate(b.path, edgeBytes/2); err != nil {
				t.Fatal(err)
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			b := newFixture(t, c.content)
			if c.setUp != nil {
				c.setUp(t, b)
			}
			b.requireUnchanged(t, func() {
				if fsType, err := b.prepare(c.access); err == nil {
					t.Errorf("Prepare accepted it as %s", fsType)
				}
			})
		})
	}
}

func TestAppliancesAnswerOverrulesAnOldRecord(t *testing.T) {
	b := newFixture(t, api.ContentWritten)
	disk := Disk{
		Path: b.path, Content: api.ContentBlank,
		SetContent: func(api.Content) (api.Content, error) { return b.content, nil },
	}
	b.requireUnchanged(t, func() {
		if _, err := disk.Prepare(class.Access{}); api.CodeOf(err) != api.CodePrecondition {
			t.Errorf("got %v", err)
		}
	})
}

func TestOnlyAnInterruptedFormatIsRedone(t *testing.T) {
	b := newFixture(t, api.ContentBlank)
	b.failing = api.ContentWritten
	if _, err := b.prepare(class.Access{}); err == nil || b.content != api.ContentFormatting {
		t.Fatalf("Prepare succeeded while the inventory says %s", b.content)
	}
	b.failing = ""
	b.write(t, extMagicOffset, "xx")
	if fsType, err := b.prepare(class.Access{}); err != nil || fsType != class.Ext4 || b.content != api.ContentWritten {
		t.Fatalf("the second try gave %q, %v, and left the disk %s", fsType, err, b.content)
	}
	b.requireUnchanged(t, func() {
		if fsType, err := b.prepare(class.Access{}); err != nil || fsType != class.Ext4 {
			t.Errorf("the third gave %q, %v", fsType, err)
		}
		if _, err := b.prepare(class.Access{FSType: class.XFS}); api.CodeOf(err) != api.CodePrecondition {
			t.Errorf("asking for another filesystem gave %v", err)
		}
	})
}

func TestXFSGetsNoFeatureThatTheKernelLacks(t *testing.T) {
	need.Program(t, "mkfs.xfs", "xfs_db")
	for release, want := range map[string]bool{
		"4.18.0-553.el8_10.x86_64": false, "5.4.0-200-generic": false, "5.10.0": true,
	} {
		b := newFixture(t, api.ContentBlank)
		b.write(t, 300<<20, "\x00")
		if err := formatXFS(b.path, release); err != nil {
			t.Fatal(err)
		}
		output, err := exec.Command("xfs_db", "-r", "-c", "version", b.path).CombinedOutput()
		features := string(output)
		if err != nil || strings.Contains(features, "BIGTIME") != want ||
			strings.Contains(features, "INOBTCNT") != want {
			t.Errorf("for kernel %s, got %v: %s", release, err, features)
		}
	}
}

func TestMkfsXFSGetsOnlyOptionsThatItKnows(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	for _, c := range []struct{ defaults, kernel, want string }{
		{"crc=1 finobt=1, sparse=1, rmapbt=0 reflink=1", "4.18.0", "-q -f -K"}, // As xfsprogs 5.0 prints them.
		{"bigtime=1 inobtcount=1 nrext64=1 exchange=0", "5.15.0", "-q -f -K -i nrext64=0"},
		{"bigtime=1 nrext64=1 exchange=1 parent=1", "6.8.0", "-q -f -K -i exchange=0 -n parent=0"},
	} {
		script := "#!/bin/sh\necho " + c.defaults + "; echo \"$*\" >" + dir + "/args\n"
		if err := errors.Join(os.WriteFile(dir+"/mkfs.xfs", []byte(script), 0o755),
			formatXFS("disk", c.kernel)); err != nil {
			t.Fatal(err)
		}
		if got, _ := os.ReadFile(dir + "/args"); string(got) != c.want+" disk\n" {
			t.Errorf("with the defaults %q on kernel %s, the arguments are %q", c.defaults, c.kernel, got)
		}
	}
}

func TestSmallExt4Has4KiBBlocks(t *testing.T) {
	need.Program(t, "dumpe2fs")
	b := newFixture(t, api.ContentBlank)
	if _, err := b.prepare(class.Access{}); err != nil {
		t.Fatal(err)
	}
	output, err := exec.Command("dumpe2fs", "-h", b.path).CombinedOutput()
	summary := strings.Join(strings.Fields(string(output)), " ")
	if err != nil || !strings.Contains(summary, "Block size: 4096") || !strings.Contains(summary, "has_journal") {
		t.Errorf("got %v: %s", err, output)
	}
}

func TestXFSThatFillsItsDiskNeedsNoProgram(t *testing.T) {
	need.Program(t, "mkfs.xfs", "xfs_growfs")
	const sizeBytes = 300 << 20
	b := newFixture(t, api.ContentBlank)
	b.write(t, sizeBytes-1, "\x00")
	if _, err := b.prepare(class.Access{FSType: class.XFS}); err != nil {
		t.Fatal(err)
	}
	// Nothing is mounted there, so xfs_growfs fails if it runs.
	mount := host.Mount{Info: &mountinfo.Info{FSType: class.XFS, Mountpoint: b.path + ".absent"}}
	if err := Grow(mount, b.path); err != nil {
		t.Errorf("on a disk that it fills: %v", err)
	}
	b.write(t, sizeBytes+4095, "\x00")
	if err := Grow(mount, b.path); host.ExitCode(err) <= 0 {
		t.Errorf("with a block to spare, xfs_growfs did not run: %v", err)
	}
}

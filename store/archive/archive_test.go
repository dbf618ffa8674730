package archive_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"stowage.dev/stowage/store/archive"
	"stowage.dev/stowage/store/tree"
	"stowage.dev/stowage/test/need"
	"stowage.dev/stowage/test/require"
)

var roomy = tree.Usage{Bytes: 8 << 20, Inodes: 1000}

func shell(t *testing.T, dir, script string) string {
	t.Helper()
	command := exec.Command("bash", "-euc", script)
	command.Dir = dir
	output, err := command.CombinedOutput()
	require.True(t, err == nil, "%s: %v\n%s", script, err, output)
	return string(output)
}

// populate makes a file of each kind that needs no root, with all that tar has trouble with.
const populate = `mkdir from; cd from
	long=$(printf 'n%.0s' {1..200})
	mkdir -p empty "dir/$long/$long" shared
	echo deep > "dir/$long/$long/f"; echo odd > $'new\nline \xff'; : > nothing
	ln "dir/$long/$long/f" hard; ln -s "$long/$long" dir/soft; ln -s /etc/passwd absolute; ln absolute twin; mkfifo fifo
	truncate -s 1T holes; truncate -s 1M void
	for i in {1..30}; do echo $i | dd of=holes bs=8K seek=$((i * 3)) conv=notrunc status=none; done
	truncate -s 2M tail; echo end >> tail
	setfattr -n 'user.a=b%' -v 0x000aff hard; setfattr -n user.dir -v x shared
	touch shared/before; setfacl -m u:12345:rw,g:54321:r hard; setfacl -d -m u:12345:rwx shared
	chmod 4750 nothing; chmod 1751 empty
	[ "$EUID" != 0 ] || { chown -h 4000000:70000 absolute void; mknod device c 1 3; }
	touch -d '1960-01-01 00:00:00.25' void; touch -d 2300-01-01 tail`

// describe lists all that an archive should keep. It does not read the terabyte of holes.
const describe = `find . -printf '%p %y %m %U:%G %n %l' \( -type d -o -printf ' %s' \) -printf ' TIME\n' | sort
	find . -type f -size -100M -print0 | sort -z | xargs -0 cksum; head -c 1M holes | cksum
	find . -type f -printf '%b\n' | awk '$1 > 2000'`

func describeAll(t *testing.T, dir string) string {
	return shell(t, dir, strings.Replace(describe, "TIME", "%T@", 1)+`
		find . ! -type l -print0 | sort -z | xargs -0 getfattr -d -m '^user|posix_acl' -e hex`)
}

func populated(t *testing.T) string {
	need.Program(t, "tar", "setfattr", "setfacl")
	dir := t.TempDir()
	_, err := exec.Command("setfattr", "-n", "user.test", dir).CombinedOutput()
	need.That(t, err == nil, "extended attributes in the temporary directory")
	shell(t, dir, populate)
	return dir
}

func TestWhatGNUTarWritesIsExtracted(t *testing.T) {
	t.Parallel()
	dir := populated(t)
	for i, flags := range []string{
		"--xattrs --acls -z", "--xattrs --sparse-version=0.0", "--xattrs --sparse-version=0.1",
		"--xattrs --xattrs-exclude='system.*' --acls", "--format=gnu",
	} {
		shell(t, dir, fmt.Sprintf("mkdir %d; tar -cSf %[1]d.tar %s -C from .", i, flags))
		data, err := os.ReadFile(filepath.Join(dir, fmt.Sprint(i, ".tar")))
		require.NoError(t, err)
		to, from := filepath.Join(dir, fmt.Sprint(i)), filepath.Join(dir, "from")
		require.NoError(t, archive.Extract(t.Context(), bytes.NewReader(data), to, roomy))
		if flags == "--format=gnu" { // It has neither attributes nor fractions of a second.
			require.Equal(t, shell(t, from, describe), shell(t, to, describe))
		} else {
			require.Equal(t, describeAll(t, from), describeAll(t, to))
		}
		used, err := tree.Measure(t.Context(), to)
		require.NoError(t, err)
		measured, err := archive.MeasureTar(t.Context(), bytes.NewReader(data))
		require.NoError(t, err)
		require.True(t, measured.Inodes >= used.Inodes && measured.Bytes >= used.Bytes*9/10, "%v, %v", measured, used)
	}
}

func TestGNUTarExtractsWhatIsWritten(t *testing.T) {
	t.Parallel()
	dir := populated(t)
	from := filepath.Join(dir, "from")
	point, err := tree.OpenDirectory(t.Context(), from)
	require.NoError(t, err)
	var written bytes.Buffer
	require.NoError(t, archive.WriteTar(t.Context(), &written, point))
	require.True(t, written.Len() < 1<<20, "the archive has %d bytes", written.Len())
	require.NoError(t, os.WriteFile(filepath.Join(dir, "a.tar"), written.Bytes(), 0o600))
	shell(t, dir, "mkdir gnu own; tar -xpf a.tar --xattrs --acls --warning=no-timestamp -C gnu")
	require.NoError(t, archive.Extract(t.Context(), &written, filepath.Join(dir, "own"), roomy))
	require.Equal(t, describeAll(t, from), describeAll(t, filepath.Join(dir, "own")))
	// GNU tar lets a file inherit the default ACL of a directory that it has just extracted.
	shell(t, dir, "setfacl -b gnu/shared/before; chmod --reference from/shared/before gnu/shared/before")
	require.Equal(t, describeAll(t, from), describeAll(t, filepath.Join(dir, "gnu")))
}

// build writes an archive with the standard library. Each file is filled with x.
func build(t testing.TB, headers ...tar.Header) []byte {
	var data bytes.Buffer
	w := tar.NewWriter(&data)
	for _, header := range headers {
		header.Uid, header.Gid, header.Mode = os.Getuid(), os.Getgid(), max(header.Mode, 0o700)
		require.NoError(t, w.WriteHeader(&header))
		_, err := w.Write(bytes.Repeat([]byte("x"), int(header.Size)))
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	return data.Bytes()
}

func file(name string) tar.Header { return tar.Header{Name: name, Size: 1} }

func link(kind byte, name, target string) tar.Header {
	return tar.Header{Typeflag: kind, Name: name, Linkname: target}
}

// extractBeside extracts an archive next to a directory "outside", and requires that to stay as it is.
func extractBeside(t *testing.T, data func(outside string) []byte) (volume string, err error) {
	dir := t.TempDir()
	volume, outside := filepath.Join(dir, "volume"), filepath.Join(dir, "outside")
	kept := filepath.Join(outside, "kept")
	require.NoError(t, errors.Join(os.Mkdir(volume, 0o700), os.Mkdir(outside, 0o700), os.WriteFile(kept, nil, 0o600)))
	state := func() string {
		beside, _ := filepath.Glob(filepath.Join(dir, "*"))
		inside, _ := filepath.Glob(filepath.Join(outside, "*"))
		keptInfo, keptErr := os.Lstat(kept)
		dirInfo, dirErr := os.Lstat(outside)
		require.NoError(t, errors.Join(keptErr, dirErr))
		return fmt.Sprint(beside, inside, keptInfo.Sys(), dirInfo.Mode(), dirInfo.ModTime())
	}
	before := state()
	t.Cleanup(func() { require.NoError(t, tree.RemoveAll(context.Background(), volume)) })
	err = archive.Extract(t.Context(), bytes.NewReader(data(outside)), volume, roomy)
	require.Equal(t, before, state())
	return volume, err
}

func TestAnArchiveStaysInsideItsDirectory(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		want    string // Part of the error, or "".
		headers func(outside string) []tar.Header
	}{
		{`".."`, func(string) []tar.Header { return []tar.Header{file("a/../../outside/new")} }},
		{"", func(outside string) []tar.Header { return []tar.Header{file(outside + "/kept")} }},
		{"symlink", func(o string) []tar.Header { return []tar.Header{link(tar.TypeSymlink, "a", o), file("a/new")} }},
		{"symlink", func(o string) []tar.Header {
			return []tar.Header{link(tar.TypeSymlink, "a", o), {Typeflag: tar.TypeDir, Name: "a/", Mode: 0o777}}
		}},
		{"", func(o string) []tar.Header { return []tar.Header{link(tar.TypeSymlink, "a", o+"/kept"), file("a")} }},
		{`".."`, func(string) []tar.Header { return []tar.Header{link(tar.TypeLink, "a", "../outside/kept")} }},
		{"missing", func(o string) []tar.Header { return []tar.Header{link(tar.TypeLink, "a", o+"/kept")} }},
		{"missing", func(o string) []tar.Header {
			return []tar.Header{link(tar.TypeSymlink, "a", o), link(tar.TypeLink, "b", "a/kept")}
		}},
		{"", func(o string) []tar.Header {
			return []tar.Header{link(tar.TypeSymlink, "a", o+"/kept"), link(tar.TypeLink, "b", "a")}
		}},
		{"a directory has its name", func(o string) []tar.Header {
			return []tar.Header{file("a/f"), link(tar.TypeSymlink, "a", o)}
		}},
		{"no name", func(o string) []tar.Header { return []tar.Header{link(tar.TypeSymlink, ".", o)} }},
	} {
		_, err := extractBeside(t, func(outside string) []byte { return build(t, test.headers(outside)...) })
		if test.want == "" {
			require.NoError(t, err)
		} else {
			require.Error(t, err, test.want)
			require.True(t, errors.Is(err, archive.ErrInvalid), "%v", err)
		}
	}
}

func TestMembersMayComeInAnyOrder(t *testing.T) {
	t.Parallel()
	volume, err := extractBeside(t, func(string) []byte {
		return build(t, tar.Header{Typeflag: tar.TypeDir, Name: "a/", Mode: 0o750}, file("b/f"), file("a/f"),
			tar.Header{Name: "b/f", Size: 3}, tar.Header{Typeflag: tar.TypeDir, Name: "b/", Mode: 0o710}, file("c/f"))
	})
	require.NoError(t, err)
	require.Equal(t, "750 0\n710\n755\nxxx", shell(t, volume, "stat -c '%a %Y' a; stat -c %a b c; cat b/f"))
}

func TestAnArchiveStaysWithinItsLimit(t *testing.T) {
	t.Parallel()
	for _, data := range [][]byte{
		build(t, tar.Header{Name: "large", Size: roomy.Bytes + 1}),
		build(t, file(strings.Repeat("d/", int(roomy.Inodes))+"f")),
	} {
		volume, err := extractBeside(t, func(string) []byte { return data })
		require.True(t, errors.Is(err, archive.ErrTooLarge), "%v", err)
		used, err := tree.Measure(t.Context(), volume)
		require.NoError(t, err)
		require.True(t, used.Bytes <= roomy.Bytes && used.Inodes <= roomy.Inodes+1, "it has written %v", used)
	}
}

func TestAnIncompleteArchiveIsRefused(t *testing.T) {
	t.Parallel()
	data := build(t, tar.Header{Name: strings.Repeat("n", 200), Size: 700}, file("b"))
	measure := func(data []byte) error {
		_, err := archive.MeasureTar(t.Context(), bytes.NewReader(data))
		return err
	}
	for length := 0; length < len(data)-512; length += 128 {
		require.Error(t, measure(data[:length]), "ends too early")
	}
	require.Error(t, measure(append(data[:len(data):len(data)], data...)), "more data follows")
	require.Error(t, measure(bytes.Repeat([]byte("text"), 1000)), "not a tar archive")
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write(data)
	require.NoError(t, w.Close())
	require.NoError(t, measure(packed.Bytes()))
	packed.Bytes()[packed.Len()-6]++ // That is in the checksum.
	require.Error(t, measure(packed.Bytes()), "decompressed")
	named := tar.Header{Name: "f", PAXRecords: map[string]string{"SCHILY.acl.access": "user:alice:rw-"}}
	require.Error(t, measure(build(t, named)), "--xattrs")
}

func extentsOf(t testing.TB) []byte {
	source, err := os.Create(filepath.Join(t.TempDir(), "source"))
	require.NoError(t, err)
	defer source.Close()
	_, err = source.WriteAt([]byte("data"), 1<<20)
	require.NoError(t, errors.Join(err, source.Truncate(4<<20)))
	var stream bytes.Buffer
	require.NoError(t, archive.WriteExtents(t.Context(), &stream, archive.FileContent{File: source}, 4<<20))
	return stream.Bytes()
}

func TestExtentsLeaveOutHolesAndShowTheirEnd(t *testing.T) {
	t.Parallel()
	stream := extentsOf(t)
	require.True(t, len(stream) < 100<<10, "the stream has %d bytes", len(stream))
	target, err := os.Create(filepath.Join(t.TempDir(), "target"))
	require.NoError(t, err)
	defer target.Close()
	sizeBytes, err := archive.ReadExtents(bytes.NewReader(stream), target, 4<<20)
	require.NoError(t, err)
	data, err := io.ReadAll(io.NewSectionReader(target, 1<<20-1, 5))
	require.NoError(t, err)
	require.Equal(t, "4194304 \x00data", fmt.Sprint(sizeBytes, " ", string(data)))
	for _, length := range []int{0, 20, 40, len(stream) - 16} {
		_, err = archive.ReadExtents(bytes.NewReader(stream[:length]), target, 4<<20)
		require.Error(t, err, "ends too early")
	}
	_, err = archive.ReadExtents(bytes.NewReader(stream), target, 4<<20-1)
	require.True(t, errors.Is(err, archive.ErrTooLarge), "%v", err)
	_, err = archive.ReadPlain(bytes.NewReader(stream), target, 100)
	require.True(t, errors.Is(err, archive.ErrTooLarge), "%v", err)
}

// repairChecksums gives each block that looks like a header its checksum, which a fuzzer would seldom find.
func repairChecksums(data []byte) []byte {
	data = bytes.Clone(data)
	for ; len(data)%512 != 0; data = append(data, 0) {
	}
	for header := range slices.Chunk(data, 512) {
		if bytes.HasPrefix(header[257:], []byte("ustar")) {
			sum := 0
			copy(header[148:], "        ")
			for _, c := range header {
				sum += int(c)
			}
			copy(header[148:], fmt.Sprintf("%06o\x00", sum))
		}
	}
	return data
}

func FuzzExtract(f *testing.F) {
	f.Add(build(f, link(tar.TypeSymlink, "a", "../outside"), link(tar.TypeLink, "b", "a"), file("c/kept")))
	f.Add(build(f, tar.Header{Name: strings.Repeat("n", 101), Size: 2, Format: tar.FormatGNU}))
	acl := "user::rw-,user:a:r--:7,group::r--,mask::r--,other::---"
	f.Add(build(f, tar.Header{Name: "f", PAXRecords: map[string]string{"SCHILY.acl.access": acl, "mtime": "-1.5"}}))
	dir := f.TempDir()
	require.NoError(f, errors.Join(os.WriteFile(dir+"/f", []byte("x"), 0o600), os.Truncate(dir+"/f", 1<<30)))
	point, err := tree.OpenDirectory(f.Context(), dir)
	var sparse bytes.Buffer
	require.NoError(f, errors.Join(err, archive.WriteTar(f.Context(), &sparse, point)))
	f.Add(sparse.Bytes())
	f.Fuzz(func(t *testing.T, data []byte) {
		volume, _ := extractBeside(t, func(string) []byte { return repairChecksums(data) })
		used, err := tree.Measure(t.Context(), volume)
		require.NoError(t, err)
		require.True(t, used.Bytes <= roomy.Bytes, "it has written %d bytes", used.Bytes)
	})
}

func FuzzReadExtents(f *testing.F) {
	f.Add(extentsOf(f))
	f.Fuzz(func(t *testing.T, data []byte) {
		const limitBytes = 8 << 20
		target, err := os.Create(filepath.Join(t.TempDir(), "target"))
		require.NoError(t, err)
		defer target.Close()
		sizeBytes, _ := archive.ReadExtents(bytes.NewReader(data), target, limitBytes)
		info, err := target.Stat()
		require.NoError(t, err)
		require.True(t, max(sizeBytes, info.Size()) <= limitBytes, "%d and %d bytes", sizeBytes, info.Size())
	})
}

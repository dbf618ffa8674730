package transfer

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/store/archive"
	"stowage.dev/stowage/store/diskimage"
	"stowage.dev/stowage/store/tree"
)

// Source is an open image, tar archive or directory of this machine.
type Source struct {
	// Upload is the request that belongs to what [Source.Send] writes.
	Upload api.UploadVolume
	// Warning says what a directory's import leaves out, if anything.
	Warning string

	title string
	file  *os.File     // Nil for a directory.
	tree  *tree.Stored // Nil for a file.
}

// OpenSource opens a file, a block device or a directory, from which volume is to be imported. It detects the format
// unless one is given. If a file volume has no size, OpenSource reads all of an archive to choose one.
func OpenSource(ctx context.Context, path string, format api.ImportFormat, volume api.CreateVolume) (*Source, error) {
	format, err := api.CleanImportFormat(format)
	if err != nil {
		return nil, err
	}
	s := &Source{Upload: api.UploadVolume{Volume: volume, Format: format}, title: strconv.Quote(path)}
	info, err := os.Stat(path)
	switch {
	case err != nil:
	case info.IsDir():
		err = s.openDirectory(ctx, path)
	case info.Mode().IsRegular() || info.Mode().Type() == fs.ModeDevice:
		err = s.openFile(ctx, path)
	default:
		err = report.Invalid("path", "%s is neither a file, a block device nor a directory", s.title)
	}
	if err == nil {
		return s, nil
	}
	s.Close()
	if err = Explain(s.title, err); api.CodeOf(err) == "" {
		err = report.Invalid("path", "%s can't be read: %v", s.title, cmp.Or(context.Cause(ctx), err))
	}
	return nil, err
}

// Close releases the source.
func (s *Source) Close() {
	if s.file != nil {
		_ = s.file.Close() // It was only read.
	}
}

func (s *Source) openDirectory(ctx context.Context, path string) (err error) {
	if cmp.Or(s.Upload.Format, api.FormatTar) != api.FormatTar {
		return report.Invalid("format", "%s is a directory, and not a %s image", s.title, s.Upload.Format)
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return err
	}
	if s.tree, err = tree.OpenDirectory(ctx, path); err != nil {
		return err
	}
	if others := otherFilesystems(ctx, path); len(others) > 0 {
		s.Warning = "other filesystems are left out, so import them separately: " + report.FirstFew(others)
	}
	used, err := archive.MeasureTree(ctx, s.tree)
	s.setFiles(used)
	return err
}

// otherFilesystems returns the mount points and the btrfs subvolumes below a directory.
func otherFilesystems(ctx context.Context, dir string) (paths []string) {
	var root unix.Statx_t
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		var st unix.Statx_t
		switch { // The import itself reports what can't be read.
		case err != nil || !entry.IsDir():
		case unix.Statx(unix.AT_FDCWD, path, unix.AT_NO_AUTOMOUNT, unix.STATX_MNT_ID, &st) != nil:
		case path == dir:
			root = st
		case st.Mnt_id != root.Mnt_id || st.Dev_major != root.Dev_major || st.Dev_minor != root.Dev_minor:
			paths = append(paths, path)
			return fs.SkipDir
		}
		return ctx.Err()
	})
	return paths
}

// setFiles gives a file volume that has no size a quarter more than its files take.
func (s *Source) setFiles(used tree.Usage) {
	const bytesPerInode, unit = 8 << 10, 16 << 20 // The default inode limit follows the size.
	needed := min(max(used.Bytes, used.Inodes*bytesPerInode), api.MaxVolumeBytes)
	upload := &s.Upload
	upload.Volume.SizeBytes = cmp.Or(upload.Volume.SizeBytes, ((needed+needed/4)/unit+1)*unit)
	upload.Format, upload.DataBytes, upload.Files = api.FormatTar, used.Bytes, used.Inodes
}

func (s *Source) openFile(ctx context.Context, path string) (err error) {
	upload := &s.Upload
	if s.file, err = os.Open(path); err != nil {
		return err
	}
	if upload.SourceBytes, err = s.file.Seek(0, io.SeekEnd); err != nil {
		return err
	} else if upload.SourceBytes == 0 {
		return report.Invalid("path", "%s is empty; `stowage volume create` makes an empty volume", s.title)
	}
	if upload.Format == "" && strings.EqualFold(filepath.Ext(path), ".ova") { // It would become a file volume.
		return report.Invalid("format", "%s is an OVA package; unpack it with `tar -xf`, and import its VMDK", s.title)
	} else if upload.Format == "" {
		if upload.Format, err = DetectFormat(s.title, s.file, upload.SourceBytes); err != nil {
			return err
		}
	}
	upload.DataBytes, upload.Sparse = upload.SourceBytes, upload.Format != api.FormatTar
	if info, err := s.file.Stat(); err == nil && info.Mode().IsRegular() {
		upload.DataBytes = min(upload.DataBytes, info.Sys().(*syscall.Stat_t).Blocks*512)
	}
	switch {
	case upload.Format == api.FormatRaw:
		upload.Volume.SizeBytes, err = diskSize(s.title, upload.Volume.SizeBytes, upload.SourceBytes)
	case upload.Format == api.FormatTar && upload.Volume.SizeBytes == 0:
		var used tree.Usage
		used, err = archive.MeasureTar(ctx, io.NewSectionReader(s.file, 0, upload.SourceBytes))
		s.setFiles(used)
	}
	return err
}

// diskSize returns the size of a volume for an image, given the size that was asked for, which may be zero.
func diskSize(source string, askedBytes, imageBytes int64) (int64, error) {
	if askedBytes != 0 && askedBytes < imageBytes {
		return 0, api.Errorf(api.CodeOutOfRange, "%s holds a disk of %d bytes, which is more than %s; give a larger "+
			"size, or none", source, imageBytes, api.FormatSize(askedBytes)).At("size_bytes")
	}
	return cmp.Or(askedBytes, max(imageBytes, api.MinVolumeBytes)), nil
}

// DetectFormat returns the format of a file by its signature. A file without one is a raw image.
func DetectFormat(source string, file io.ReaderAt, sizeBytes int64) (api.ImportFormat, error) {
	found, err := diskimage.Detect(file, sizeBytes)
	if found == nil {
		return api.FormatRaw, err
	}
	switch found.Name {
	case diskimage.TarName, diskimage.GzipName, diskimage.Bzip2Name:
		return api.FormatTar, nil
	}
	if format, err := api.CleanImportFormat(api.ImportFormat(found.QemuName)); err == nil && format != "" {
		return format, nil
	}
	advice := "unpack it first, or pipe it through its decompressor into `stowage volume import NAME - --size SIZE`"
	if found.QemuName != "" {
		advice = "convert it with `qemu-img convert -O raw` first"
	}
	return "", report.Invalid("format", "%s is a %s file, which can't be imported; %s", source, found.Name, advice)
}

// Send writes the source's data, in the form that s.Upload describes.
func (s *Source) Send(ctx context.Context, out io.Writer) error {
	var err error
	switch {
	case s.tree != nil:
		err = archive.WriteTar(ctx, out, s.tree)
	case s.Upload.Sparse:
		err = archive.WriteExtents(ctx, out, archive.FileContent{File: s.file}, s.Upload.SourceBytes)
	default:
		_, err = io.Copy(out, io.NewSectionReader(s.file, 0, s.Upload.SourceBytes))
	}
	if err == nil || errors.Is(err, io.ErrClosedPipe) || ctx.Err() != nil {
		return err
	}
	return api.Errorf(api.CodePrecondition, "%s can't be read, or has changed meanwhile: %v", s.title, err)
}

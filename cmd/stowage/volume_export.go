package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/transfer"
	"stowage.dev/stowage/store/archive"
	"stowage.dev/stowage/store/durable"
)

// otherFormats are the extensions of what an export does not write.
var otherFormats = []string{".qcow2", ".vmdk", ".vdi", ".vhd", ".vhdx", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".zip"}

// hidesFormat reports whether a file's name suggests another format than the one that it will have.
func hidesFormat(path string, format api.ImportFormat) bool {
	switch extension := strings.ToLower(filepath.Ext(path)); extension {
	case ".tar":
		return format != api.FormatTar
	case ".img", ".raw":
		return format != api.FormatRaw
	default:
		return slices.Contains(otherFormats, extension)
	}
}

// exported is what `volume export` prints.
type exported struct {
	File      string           `json:"file"`
	Format    api.ImportFormat `json:"format"`
	SizeBytes int64            `json:"size_bytes"`
}

// exportSource is the volume or the snapshot that is exported.
type exportSource struct {
	volume    string
	options   api.ExportOptions
	kind      api.VolumeType
	dataBytes int64
}

func newVolumeExport() *cobra.Command {
	var force bool
	command := clientCommand(&cobra.Command{
		Use:   "export VOLUME[@SNAPSHOT] FILE",
		Short: "Write a disk as a sparse raw image, or a file volume as a tar archive",
		Long: `Write a disk as a sparse raw image, or a file volume as a tar archive, as it was at one instant.

The volume may be in use. Unless a snapshot is named, a temporary one is taken. FILE is on this machine, and - is
the standard output.`,
		Example: `  stowage volume export db db.img
  stowage volume export web@monday web.tar`,
		ValidArgsFunction: completeFirst(volumeNames),
	}, func(s *session, args []string) error {
		from, err := s.findExportSource(args[0])
		if err != nil {
			return err
		}
		if args[1] != standardStream {
			return s.exportToFile(from, args[1], force)
		}
		if isTerminal(s.command.OutOrStdout()) {
			return usagef("the standard output is a terminal; redirect it, or name a file")
		}
		return s.export(from, s.command.OutOrStdout())
	})
	command.Flags().BoolVar(&force, "force", false, "replace FILE if it exists")
	return command
}

func (s *session) findExportSource(ref string) (exportSource, error) {
	if !strings.Contains(ref, "@") {
		volume, err := s.client.Volume(s.ctx, ref)
		return exportSource{volume: volume.ID, kind: volume.Type, dataBytes: volume.UsedBytes}, err
	}
	snapshot, err := s.client.Snapshot(s.ctx, ref)
	return exportSource{snapshot.VolumeID, api.ExportOptions{Snapshot: snapshot.ID}, snapshot.Type, snapshot.DataBytes},
		err
}

func (s *session) export(from exportSource, out io.Writer) error {
	counter, erase := s.countBytes("Exporting", from.dataBytes)
	defer erase()
	err := s.client.ExportVolume(s.ctx, from.volume, from.options, io.MultiWriter(out, counter))
	if err != nil && s.ctx.Err() != nil {
		return errors.New("interrupted; the export has stopped")
	}
	return err
}

// exportToFile gives the file its name only once it is complete and synced.
func (s *session) exportToFile(from exportSource, path string, force bool) error {
	result := exported{File: path, Format: api.FormatTar}
	if from.kind == api.TypeBlock {
		result.Format = api.FormatRaw
	}
	switch info, err := os.Lstat(path); {
	case hidesFormat(path, result.Format):
		return usagef("the export has the format %s, which the name %q would hide; choose another name, and convert "+
			"or compress it afterwards", result.Format, path)
	case err == nil && !info.Mode().IsRegular():
		return usagef("%q is not a regular file; name a file, or give - and redirect the output", path)
	case err == nil && !force:
		return fmt.Errorf("%q exists; choose another name, or replace it with --force", path)
	}
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)),
		renameio.WithPermissions(0o600))
	if err != nil { // It names the temporary file.
		return fmt.Errorf("%q can't be written: %w", path, cmp.Or(errors.Unwrap(err), err))
	}
	defer func() { _ = file.Cleanup() }() // It does nothing once the file is in place.
	if result.SizeBytes, err = s.fillExport(from, file.File); err != nil {
		return err
	}
	if err := errors.Join(file.CloseAtomicallyReplace(), durable.SyncDir(filepath.Dir(path))); err != nil {
		return err
	}
	return showLine(s.printer, result, "Wrote %s: %s, %s.", path,
		either(result.Format == api.FormatRaw, "a sparse raw image", "a tar archive"), api.FormatSize(result.SizeBytes))
}

func (s *session) fillExport(from exportSource, file *os.File) (sizeBytes int64, err error) {
	if from.kind != api.TypeBlock {
		if err := s.export(from, file); err != nil {
			return 0, err
		}
		return file.Seek(0, io.SeekCurrent)
	}
	from.options.Sparse = true
	extents := transfer.Pipe(func(out io.Writer) error { return s.export(from, out) })
	defer extents.Close()
	if sizeBytes, err = archive.ReadExtents(extents, file, api.MaxVolumeBytes); err != nil {
		return 0, err
	}
	return sizeBytes, file.Truncate(sizeBytes)
}

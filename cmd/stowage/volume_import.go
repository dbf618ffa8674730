package main

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"sync"

	"github.com/spf13/cobra"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/transfer"
)

// standardStream stands for the standard input or output in place of a file.
const standardStream = "-"

func newVolumeImport() *cobra.Command {
	var (
		shared      volumeFlags
		format      api.ImportFormat
		onAppliance bool
	)
	command := clientCommand(&cobra.Command{
		Use: "import NAME SOURCE", Short: "Create a volume from a disk image, a tar archive or a directory",
		Long: `Create a volume from a disk image, a tar archive or a directory.

A raw, qcow2, VMDK, VDI, VHD or VHDX image, or a block device, becomes a block volume. A directory or a tar
archive becomes a file volume. SOURCE is on this machine, and - is the standard input, which needs --size.`,
		Example: `  stowage volume import vm1 disk.qcow2 --allow 192.0.2.11
  stowage volume import web /srv/www --size 20GiB
  stowage volume import home /mnt/old/home.tar.gz --on-appliance`,
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault),
	}, func(s *session, args []string) error {
		request, err := shared.build(s, args[0])
		if err != nil {
			return err
		}
		var job api.Job
		if onAppliance {
			job, err = s.importOnAppliance(api.ImportVolume{Volume: request, Path: args[1], Format: format})
		} else {
			job, err = s.upload(request, args[1], format)
		}
		if err != nil {
			return err
		}
		volume, err := s.client.Volume(s.ctx, job.VolumeID)
		if err != nil {
			return err
		}
		return s.showCreated(volume)
	})
	shared.addTo(command)
	flags := command.Flags()
	flags.Lookup("size").Usage = "the volume's `size` (default: the disk's, or a quarter more than the files take)"
	flags.StringVar((*string)(&format), "format", "",
		"the source's `format`: raw, qcow2, vmdk, vdi, vhd, vhdx or tar (default: detected)")
	flags.BoolVar(&onAppliance, "on-appliance", false,
		"let the appliance read SOURCE from its own files, which needs an admin token without a scope")
	suggest(command, "format", mapSlice(api.ImportFormats, func(f api.ImportFormat) string { return string(f) })...)
	return command
}

func (s *session) importOnAppliance(request api.ImportVolume) (job api.Job, err error) {
	if request.Path, err = s.path(request.Path); err != nil {
		return job, err
	}
	if job, err = s.client.ImportVolume(s.ctx, request); err != nil {
		return job, err
	}
	return s.waitForJob(job, "Importing")
}

func (s *session) upload(volume api.CreateVolume, path string, format api.ImportFormat) (api.Job, error) {
	if path == standardStream {
		return s.uploadStream(volume, s.command.InOrStdin(), format)
	}
	if info, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) && !s.target.local {
		return api.Job{}, usagef("%q does not exist on this machine; for a path on the appliance, add --on-appliance",
			path)
	} else if err == nil && info.Mode().Type() == fs.ModeNamedPipe { // As from <(xz -dc FILE).
		pipe, err := os.Open(path)
		if err != nil {
			return api.Job{}, err
		}
		defer pipe.Close()
		return s.uploadStream(volume, pipe, format)
	}
	source, err := transfer.OpenSource(s.ctx, path, format, volume)
	if err != nil {
		return api.Job{}, err
	}
	defer source.Close()
	if source.Warning != "" {
		s.notef("Note: %s.", source.Warning)
	}
	return s.send(source.Upload, func(out io.Writer) error { return source.Send(s.ctx, out) })
}

func (s *session) uploadStream(volume api.CreateVolume, in io.Reader, format api.ImportFormat) (api.Job, error) {
	if volume.SizeBytes == 0 {
		return api.Job{}, usagef("the size of a stream is not known in advance; give the volume one with --size")
	}
	buffered := bufio.NewReader(in)
	if format == "" {
		first, _ := buffered.Peek(buffered.Size()) // The upload reports any error.
		var err error
		if format, err = transfer.DetectFormat("the input", bytes.NewReader(first), int64(len(first))); err != nil {
			return api.Job{}, err
		}
	}
	upload := api.UploadVolume{Volume: volume, Format: format, SourceBytes: transfer.MaxImageBytes(volume.SizeBytes)}
	return s.send(upload, func(out io.Writer) error {
		_, err := io.Copy(out, buffered)
		return err
	})
}

// send uploads what write writes. It prefers a failure to read the source to the failure of the call that it causes.
func (s *session) send(request api.UploadVolume, write func(io.Writer) error) (api.Job, error) {
	counter, erase := s.countBytes("Importing", request.DataBytes)
	defer erase()
	failed := make(chan error, 1)
	job, err := s.client.UploadVolume(s.ctx, request, func(out io.Writer) error {
		err := write(io.MultiWriter(out, counter))
		if err != nil && !errors.Is(err, io.ErrClosedPipe) {
			failed <- err
		}
		return err
	})
	switch {
	case err != nil && s.ctx.Err() != nil:
		return job, errors.New("interrupted; the import has stopped")
	case err != nil && len(failed) > 0:
		return job, <-failed
	}
	return job, err
}

// countBytes returns a writer that draws a progress bar for what is written to it, until erase is called.
func (s *session) countBytes(label string, totalBytes int64) (counter io.Writer, erase func()) {
	report, eraseBar := s.progress(label)
	var mu sync.Mutex // Guards report, since an upload's writer can outlive its call.
	counter = &transfer.Counter{Report: func(bytes int64) {
		mu.Lock()
		defer mu.Unlock()
		if report != nil {
			report(api.Progress{DoneBytes: bytes, TotalBytes: max(bytes, totalBytes)})
		}
	}}
	return counter, func() {
		mu.Lock()
		defer mu.Unlock()
		report = nil
		eraseBar()
	}
}

package diskimage

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	infoTimeout = time.Minute
	// maxOutputBytes bounds what is kept of qemu-img's output and of its messages.
	maxOutputBytes = 8 << 20
	nobody         = 65534

	// qemu-img receives open files, so that it needs no access to their directories.
	sourcePath, targetPath = "/proc/self/fd/3", "/proc/self/fd/4"
)

// ErrNoProgram means that qemu-img is not installed.
var ErrNoProgram = errors.New("qemu-img is not installed on the appliance; install qemu-utils (Debian) or " +
	"qemu-img (RHEL) there, or convert the image to raw first")

// RequireProgram fails with [ErrNoProgram] unless images can be converted.
func RequireProgram() error {
	if _, err := exec.LookPath("qemu-img"); err != nil {
		return ErrNoProgram
	}
	return nil
}

// Image is a self-contained image in a format other than raw.
type Image struct {
	SizeBytes int64 // Of the disk that it holds.

	file     *os.File
	format   string
	asNobody bool
}

// Open checks an image, whose format is named as qemu-img names it. With asNobody, which needs root and a file that all
// users may read, qemu-img runs without privileges. The caller closes the file afterwards.
func Open(ctx context.Context, file *os.File, format string, asNobody bool) (*Image, error) {
	check := headerChecks[format]
	if check == nil {
		return nil, unsuitablef("%.20q is not a format that can be imported", format)
	}
	fileBytes, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	if err := check(file, fileBytes); err != nil {
		return nil, err
	}
	image := &Image{file: file, format: format, asNobody: asNobody}
	ctx, cancel := context.WithTimeoutCause(ctx, infoTimeout, unsuitablef("qemu-img took too long to open it"))
	defer cancel()
	var output boundedBuffer
	if err := image.run(ctx, &output, nil, "info", "--output=json", "-f", format, sourcePath); err != nil {
		return nil, err
	}
	var info struct {
		SizeBytes int64  `json:"virtual-size"`
		Backing   string `json:"backing-filename"`
	}
	switch err := json.Unmarshal(output.data, &info); {
	case err != nil:
		return nil, unsuitablef("qemu-img's description of it can't be read: %w", err)
	case info.Backing != "":
		return nil, notSelfContained("has a backing file")
	}
	image.SizeBytes = info.SizeBytes
	return image, nil
}

var progressLine = regexp.MustCompile(`\((\d+\.\d+)/100%\)`)

// Convert writes the disk to a raw image that is at least as long, and has no data. It keeps the holes. The progress
// function receives the bytes of the disk that are done. The caller syncs the target.
func (i *Image) Convert(ctx context.Context, target *os.File, progress func(doneBytes int64)) (err error) {
	if i.asNobody { // The target's directory is private, so only qemu-img gains access.
		if err := target.Chmod(0o666); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, target.Chmod(0o600)) }()
	}
	source := fmt.Sprintf(`json:{"driver":%q,"backing":null,"file":{"driver":"file","filename":%q}}`, i.format,
		sourcePath)
	report := writerFunc(func(output []byte) {
		for _, match := range progressLine.FindAllSubmatch(output, -1) {
			percent, _ := strconv.ParseFloat(string(match[1]), 64)
			progress(int64(percent / 100 * float64(i.SizeBytes)))
		}
	})
	return i.run(ctx, report, target, "convert", "-p", "-n", "--target-is-zero", "-O", "raw", source, targetPath)
}

func (i *Image) run(ctx context.Context, stdout io.Writer, target *os.File, args ...string) error {
	var messages boundedBuffer
	command := exec.CommandContext(ctx, "qemu-img", args...)
	command.Stdout, command.Stderr, command.ExtraFiles = stdout, &messages, []*os.File{i.file, target}
	command.Dir, command.Env = "/", []string{"LC_ALL=C"}
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	if i.asNobody {
		command.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	runtime.LockOSThread() // The kernel sends Pdeathsig when the thread that started the process ends.
	defer runtime.UnlockOSThread()
	err := command.Run()
	_, failed := errors.AsType[*exec.ExitError](err)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, exec.ErrNotFound):
		return ErrNoProgram
	case !failed:
		return err
	case bytes.Contains(messages.data, []byte("No space left on device")):
		return fmt.Errorf("qemu-img: %w", syscall.ENOSPC)
	}
	text := strings.Join(strings.Fields(strings.ReplaceAll(string(messages.data), sourcePath, "the image")), " ")
	return unsuitablef("qemu-img failed on it (%w): %.400q", err, text)
}

type boundedBuffer struct{ data []byte }

func (b *boundedBuffer) Write(p []byte) (int, error) {
	b.data = append(b.data, p[:min(len(p), maxOutputBytes-len(b.data))]...)
	return len(p), nil
}

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}

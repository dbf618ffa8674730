package lustre

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"stowage.dev/stowage/store/quota"
)

const (
	lfsTimeout = time.Minute
	kib        = 1024

	maxStripeCount  = 2000
	stripeUnitBytes = 64 << 10
	maxStripeBytes  = 4<<30 - stripeUnitBytes
)

// lfs runs the lfs command and returns its standard output. Only the exit status indicates failure: lfs also warns on
// standard error about small limits that it has set successfully.
func lfs(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), lfsTimeout)
	defer cancel()
	command := exec.CommandContext(ctx, "lfs", args...)
	command.Env = append(os.Environ(), "LC_ALL=C")
	command.WaitDelay = time.Second
	var stderr bytes.Buffer
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		if message, _, _ := strings.Cut(stderr.String(), "\n"); message != "" {
			err = fmt.Errorf("%s (%w)", message, err)
		}
		return "", fmt.Errorf("lfs %s: %w", strings.Join(args, " "), err)
	}
	return string(output), nil
}

func decimal[N int | int64 | uint32](number N) string { return strconv.FormatInt(int64(number), 10) }

// Tag gives an empty directory a project ID, which everything created in it inherits. An ID of 0 removes it.
func (m *Mount) Tag(dir string, id uint32) error {
	if id == 0 {
		_, err := lfs("project", "-C", "-d", dir)
		return err
	}
	if _, err := lfs("project", "-p", decimal(id), "-s", "-d", dir); err != nil {
		return err
	}
	got, err := m.TagOf(dir)
	if err == nil && got != id {
		err = fmt.Errorf("%s was given project ID %d, but has %d: a nodemap may be squashing it", dir, id, got)
	}
	return err
}

// TagOf returns the project ID that new files in a directory inherit, or 0.
func (m *Mount) TagOf(dir string) (uint32, error) {
	if _, err := os.Stat(dir); err != nil { // This gives callers an error that they can test for.
		return 0, err
	}
	output, err := lfs("project", "-d", dir)
	if err != nil {
		return 0, err
	}
	id, inherited, err := parseTag(output)
	if !inherited {
		return 0, err
	}
	return id, err
}

// Project returns a project's usage and hard limits.
func (m *Mount) Project(id uint32) (quota.Project, error) {
	output, err := lfs("quota", "-q", "-p", decimal(id), m.mountPoint)
	if err != nil {
		return quota.Project{}, err
	}
	return parseQuota(output, m.mountPoint)
}

// SetLimit sets a project's hard limits. Bytes are rounded up to a KiB.
func (m *Mount) SetLimit(id uint32, limit quota.Amount) error {
	_, err := lfs("setquota", "-p", decimal(id),
		"-B", decimal((limit.Bytes+kib-1)/kib), "-I", decimal(limit.Inodes), m.mountPoint)
	return err
}

// Stripes is the layout of new files. A field that is zero uses the filesystem's default.
type Stripes struct {
	Count     int   `json:"count,omitempty"` // -1 means all targets.
	SizeBytes int64 `json:"size_bytes,omitempty"`
}

// Or returns s, with the value of other in each field that is zero.
func (s Stripes) Or(other Stripes) Stripes {
	return Stripes{Count: cmp.Or(s.Count, other.Count), SizeBytes: cmp.Or(s.SizeBytes, other.SizeBytes)}
}

// Validate returns an error for a layout that lfs would refuse.
func (s Stripes) Validate() error {
	switch {
	case s.Count < -1 || s.Count > maxStripeCount:
		return fmt.Errorf("a stripe count of %d is not possible; give 1 to %d, or -1 for all targets",
			s.Count, maxStripeCount)
	case s.SizeBytes < 0 || s.SizeBytes > maxStripeBytes || s.SizeBytes%stripeUnitBytes != 0:
		return fmt.Errorf("a stripe size of %d bytes is not possible; "+
			"give a multiple of 64 KiB below 4 GiB, such as 4MiB", s.SizeBytes)
	}
	return nil
}

// Apply sets the layout of a directory. It checks that the directory exists, because lfs would otherwise create a file
// with that name.
func (s Stripes) Apply(dir string) error {
	if s == (Stripes{}) {
		return nil
	}
	if _, err := os.Stat(dir); err != nil {
		return err
	}
	args := []string{"setstripe"}
	if s.Count != 0 {
		args = append(args, "-c", decimal(s.Count))
	}
	if s.SizeBytes != 0 {
		args = append(args, "-S", decimal(s.SizeBytes))
	}
	_, err := lfs(append(args, dir)...)
	return err
}

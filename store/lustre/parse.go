package lustre

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"stowage.dev/stowage/store/quota"
)

// The columns of `lfs quota`, after the path.
const (
	columnKBytes = iota
	_            // bquota
	columnBLimit
	_ // bgrace
	columnFiles
	_ // iquota
	columnILimit
	_ // igrace
	quotaColumns
)

// kibBits is the most bits that a number of KiB may have, so that the number of bytes fits in an int64.
const kibBits = 53

var errIncomplete = errors.New("lfs quota gave an incomplete figure, since a target did not answer; check `lfs df`")

func unexpectedOutput(command, output string) error {
	return fmt.Errorf("lfs %s printed something unexpected: %.200q", command, output)
}

// parseTag reads `lfs project -d`.
func parseTag(output string) (id uint32, inherited bool, err error) {
	fields := strings.Fields(output)
	if len(fields) < 3 {
		return 0, false, unexpectedOutput("project", output)
	}
	number, err := strconv.ParseUint(fields[0], 10, 32)
	if err != nil {
		return 0, false, unexpectedOutput("project", output)
	}
	return uint32(number), fields[1] == "P", nil
}

// parseQuota parses the output of `lfs quota -q`. The path may contain spaces, and up to Lustre 2.15 a long path is on
// a line of its own. The star that marks a usage above its limit is unreliable, and is ignored.
func parseQuota(output, path string) (quota.Project, error) {
	_, rest, found := strings.Cut(output, path)
	fields := strings.Fields(rest)
	if !found || len(fields) < quotaColumns {
		return quota.Project{}, unexpectedOutput("quota", output)
	}
	var err error
	column := func(index int) int64 {
		number, failure := strconv.ParseUint(strings.TrimSuffix(fields[index], "*"), 10, kibBits)
		switch {
		case strings.HasPrefix(fields[index], "["):
			err = errIncomplete
		case failure != nil:
			err = unexpectedOutput("quota", output)
		}
		return int64(number)
	}
	project := quota.Project{
		Used:  quota.Amount{Bytes: column(columnKBytes) * kib, Inodes: column(columnFiles)},
		Limit: quota.Amount{Bytes: column(columnBLimit) * kib, Inodes: column(columnILimit)},
	}
	if err != nil {
		return quota.Project{}, err
	}
	// The filesystem's default limits show for every ID, and don't mean that the ID is in use.
	if strings.Contains(output, "using default block quota") {
		project.Limit.Bytes = 0
	}
	if strings.Contains(output, "using default file quota") {
		project.Limit.Inodes = 0
	}
	return project, nil
}

// parseGranted parses the output of `lfs quota -v`, and reports whether any target has been granted a share of the
// block limit.
func parseGranted(output string) (bool, error) {
	_, rest, _ := strings.Cut(output, "total allocated block limit:")
	figure, _, _ := strings.Cut(rest, "\n")
	granted, err := strconv.ParseUint(strings.TrimSpace(figure), 10, 64)
	if err != nil {
		return false, unexpectedOutput("quota -v", output)
	}
	return granted > 0, nil
}

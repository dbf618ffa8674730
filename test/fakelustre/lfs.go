package fakelustre

import (
	"cmp"
	"flag"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// Exit statuses of lfs.
const (
	exitFailed    = 1
	exitUsage     = 4
	exitNotLustre = 19
	exitInvalid   = 22
)

const (
	squashedProject = 65534
	minimumQunit    = 1024 // In KiB, and in inodes.
	stripeUnit      = 64 << 10
	defaultStripe   = 4 << 20
	maxStripeCount  = 2000
)

// call is one run of lfs.
type call struct {
	*state
	shown, path    string // The last argument as it was given, and its real path.
	stdout, stderr io.Writer

	project                 uint
	blocks, inodes          string
	stripeCount             int64
	stripeSize              string
	clear, inherit, verbose bool
}

// LFS runs the forms of lfs that Stowage uses, on paths below root, and returns the exit status.
func LFS(root string, args []string, stdout, stderr io.Writer) int {
	c := &call{stdout: stdout, stderr: stderr}
	commands := map[string]func() int{
		"project": c.tag, "quota": c.quota, "setquota": c.setQuota, "setstripe": c.setStripe, "getstripe": c.getStripe,
	}
	if len(args) == 0 || commands[args[0]] == nil || !c.parse(args[1:]) {
		return c.fail(exitUsage, "lfs: the stand-in doesn't know %q", args)
	}
	c.path = filepath.Join(root, c.shown)
	var err error
	if c.state, err = openState(c.path); err != nil {
		return c.fail(exitFailed, "lfs: %v", err)
	} else if c.state == nil {
		return c.fail(exitNotLustre, "lfs %s: '0/28' dev not on a mounted Lustre filesystem", args[0])
	}
	status := commands[args[0]]()
	if err := c.close(); err != nil {
		return c.fail(exitFailed, "lfs: %v", err)
	}
	return status
}

func (c *call) parse(args []string) bool {
	flags := flag.NewFlagSet("lfs", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.UintVar(&c.project, "p", 0, "")
	flags.StringVar(&c.blocks, "B", "", "")
	flags.StringVar(&c.inodes, "I", "", "")
	flags.Int64Var(&c.stripeCount, "c", 0, "")
	flags.StringVar(&c.stripeSize, "S", "0", "")
	flags.BoolVar(&c.clear, "C", false, "")
	flags.BoolVar(&c.inherit, "s", false, "")
	flags.BoolVar(&c.verbose, "v", false, "")
	flags.Bool("d", false, "")
	flags.Bool("q", false, "")
	err := flags.Parse(args)
	c.shown = flags.Arg(0)
	return err == nil && flags.NArg() == 1 && c.project < math.MaxUint32
}

func (c *call) fail(status int, format string, args ...any) int {
	fmt.Fprintf(c.stderr, format+"\n", args...)
	return status
}

func (c *call) tag() int {
	if _, err := os.Lstat(c.path); err != nil {
		return c.fail(exitFailed, "lfs: failed to lstat '%s': No such file or directory", c.shown)
	}
	if c.inherit && c.Site.SquashProjects {
		c.project = squashedProject
	}
	if c.inherit || c.clear {
		c.edit(c.path, func(f *directory) { f.Project, f.Tagged = uint32(c.project), true })
		return 0
	}
	project, inherits := c.projectOf(c.path), "P"
	if project == 0 {
		inherits = "-"
	}
	fmt.Fprintf(c.stdout, "%5d %s %s\n", project, inherits, c.shown)
	return 0
}

func (c *call) quota() int {
	limit := c.Limits[uint32(c.project)]
	metadata, objects := c.used(uint32(c.project))
	if c.verbose {
		fmt.Fprintf(c.stdout, "Disk quotas for prj <unknown> (pid %d):\n", c.project)
		fmt.Fprintln(c.stdout, "     Filesystem  kbytes  bquota  blimit  bgrace   files  iquota  ilimit  igrace ")
	}
	total := amount{KiB: metadata.KiB + objects.KiB, Inodes: metadata.Inodes}
	c.row(c.shown, "0", total, limit, limit.KiB > 0 && total.KiB >= limit.KiB)
	if !c.verbose {
		return 0
	}
	// Targets ask for a share of a limit only if they enforce it.
	var metadataShare, objectShare amount
	if c.Site.Enforced && limit.KiB > 0 {
		metadataShare = amount{KiB: metadata.KiB, Inodes: limit.Inodes}
		if objects.KiB > 0 {
			objectShare.KiB = objects.KiB + minimumQunit
		}
	}
	c.row(FSName+"-MDT0000", "-", metadata, metadataShare, metadataShare.KiB > 0)
	c.row(FSName+"-OST0000", "-", amount{}, amount{}, false)
	c.row(FSName+"-OST0001", "-", objects, objectShare, false)
	fmt.Fprintf(c.stdout, "Total allocated inode limit: %d, total allocated block limit: %d\n",
		metadataShare.Inodes, objectShare.KiB)
	return 0
}

// row prints one line of `lfs quota`. Like the real lfs, it puts a star on both figures when only the blocks are over
// their limit.
func (c *call) row(name, soft string, used, limit amount, over bool) {
	star := ""
	if over {
		star = "*"
	}
	fmt.Fprintf(c.stdout, "%15s %7s %7s %7d %7s %7s %7s %7d %7s \n", name,
		fmt.Sprint(used.KiB, star), soft, limit.KiB, "-", fmt.Sprint(used.Inodes, star), soft, limit.Inodes, "-")
}

func (c *call) setQuota() int {
	if c.project == 0 {
		return c.fail(exitFailed,
			"lfs setquota: can't set quota for root usr/group/project.\nsetquota failed: Operation not permitted")
	}
	limit := c.Limits[uint32(c.project)]
	if !c.readLimit(&limit.KiB, "block", c.blocks, 1024) || !c.readLimit(&limit.Inodes, "inode", c.inodes, 1) {
		return exitUsage
	}
	c.Limits[uint32(c.project)] = limit
	return 0
}

// readLimit parses text into limit, and reports whether it was valid. Empty text leaves the limit unchanged.
func (c *call) readLimit(limit *int64, kind, text string, unit int64) bool {
	if text == "" {
		return true
	}
	value, ok := parseSize(text, unit)
	if !ok {
		fmt.Fprintf(c.stderr, "lfs: invalid limit '%s'\n", text)
		return false
	}
	if *limit = value / unit; *limit > 0 && *limit <= minimumQunit {
		fmt.Fprintf(c.stderr, "lfs setquota: warning: %s hardlimit '%d' smaller than minimum qunit size\n"+
			"See 'lfs help setquota' or Lustre manual for details\n", kind, *limit)
	}
	return true
}

// parseSize parses a size. A number without a suffix is multiplied by unit.
func parseSize(text string, unit int64) (int64, bool) {
	if power := strings.Index("bkmgtp", strings.ToLower(text[len(text)-1:])); power >= 0 {
		text, unit = text[:len(text)-1], 1<<(10*power)
	}
	number, err := strconv.ParseFloat(text, 64)
	return int64(number * float64(unit)), err == nil && number >= 0
}

func (c *call) setStripe() int {
	size, ok := parseSize(c.stripeSize, 1)
	switch {
	case c.stripeCount < -1 || c.stripeCount > maxStripeCount:
		return c.fail(exitUsage, "lfs setstripe setstripe: invalid stripe count '%d'", c.stripeCount)
	case !ok || size%stripeUnit != 0:
		return c.fail(exitUsage, "lfs setstripe setstripe: invalid stripe size '%s'", c.stripeSize)
	case size > math.MaxUint32:
		return c.fail(exitInvalid, "lfs setstripe: error: stripe size '%d' over 4GB limit: Invalid argument (22)", size)
	}
	if _, err := os.Lstat(c.path); err != nil {
		if err := os.WriteFile(c.path, nil, 0o644); err != nil {
			return c.fail(exitFailed, "lfs setstripe: %v", err)
		}
	}
	c.edit(c.path, func(f *directory) { f.StripeCount, f.StripeBytes = cmp.Or(c.stripeCount, 1), size })
	return 0
}

func (c *call) getStripe() int {
	f, pattern := c.Directories[identity(c.path)], "raid0"
	if f.StripeCount == 0 {
		pattern = "0"
	}
	fmt.Fprintf(c.stdout, "stripe_count:  %d stripe_size:   %d pattern:       %s stripe_offset: -1\n\n",
		cmp.Or(f.StripeCount, 1), cmp.Or(f.StripeBytes, defaultStripe), pattern)
	return 0
}

package main

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"stowage.dev/stowage/api"
)

const (
	shortestInterval = 100 * time.Millisecond

	cursorHome = "\x1b[H"
	eraseLine  = "\x1b[K"
	eraseBelow = "\x1b[J"
)

// load holds the I/O rates of a client or a volume, averaged over one interval.
type load struct {
	ReadBytes    float64 `json:"read_bytes_per_second"`
	WrittenBytes float64 `json:"written_bytes_per_second"`
	Operations   float64 `json:"operations_per_second"`
	Errors       float64 `json:"errors_per_second"`
	BusyNanos    float64 `json:"busy_nanos_per_second"`
}

type clientLoad struct {
	Client   string       `json:"client"`
	Protocol api.Protocol `json:"protocol"`
	load
}

type volumeLoad struct {
	Name string `json:"name"`
	load
	Clients []clientLoad `json:"clients"`
}

func newTop() *cobra.Command {
	var (
		interval time.Duration
		count    int
	)
	command := clientCommand(&cobra.Command{
		Use: "top", Short: "Watch the busiest volumes and their clients",
		Long: `Watch the busiest volumes and their clients, until Ctrl-C. If the output is not a terminal,
top prints one reading and exits.

SMB clients are listed, but their I/O goes through Samba and is not counted.`,
		Example: "  stowage top\n  stowage top --interval 10s --count 6 -o json",
	}, func(s *session, _ []string) error {
		if interval < shortestInterval || count < 0 {
			return usagef("--interval must be at least %s, and --count at least 0", shortestInterval)
		}
		live := s.format == formatTable && isTerminal(s.stdout)
		if !live && !s.command.Flags().Changed("count") {
			count = 1
		}
		if err := s.top(interval, count, live); s.ctx.Err() == nil {
			return err
		}
		return nil
	})
	command.Flags().DurationVar(&interval, "interval", time.Second, "time between readings")
	command.Flags().IntVarP(&count, "count", "n", 0, "stop after this `number` of readings; 0 means never")
	return command
}

func (s *session) top(interval time.Duration, count int, live bool) error {
	before, err := s.connections("")
	if err != nil {
		return err
	}
	then := time.Now()
	for reading := 0; count == 0 || reading < count; {
		select {
		case <-s.ctx.Done():
			return nil
		case <-time.After(interval):
		}
		after, err := s.connections("")
		if err != nil && live && api.CodeOf(err) != api.CodeUnauthenticated { // Keep going while the server restarts.
			s.linef("%v", s.explain(err))
			s.fitScreen()
			_, err = s.result.WriteTo(s.stdout)
			if err == nil {
				continue
			}
		}
		if err != nil {
			return err
		}
		now := time.Now()
		loads := measure(before, after, now.Sub(then))
		before, then = after, now
		reading++
		err = show(s.printer, loads, func() {
			s.describeLoads(loads, now)
			if live {
				s.fitScreen()
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// measure turns two readings of the connections' counters into loads, the busiest first.
func measure(before, after []api.Connection, elapsed time.Duration) []volumeLoad {
	type identity struct {
		volume, client string
		since          int64
	}
	identify := func(c api.Connection) identity { return identity{c.VolumeID, formatClient(c), c.Since.UnixNano()} }
	earlier := map[identity]api.Counters{}
	for _, c := range before {
		earlier[identify(c)] = c.Counters
	}
	rate := func(now, then uint64) float64 { return float64(now-min(now, then)) / elapsed.Seconds() }

	byID := map[string]volumeLoad{}
	for _, c := range after {
		now, then := c.Counters, earlier[identify(c)] // A new connection did all its work in this interval.
		work := load{
			ReadBytes: rate(now.ReadBytes, then.ReadBytes), WrittenBytes: rate(now.WrittenBytes, then.WrittenBytes),
			Operations: rate(now.Operations, then.Operations), Errors: rate(now.Errors, then.Errors),
			BusyNanos: rate(now.BusyNanos, then.BusyNanos),
		}
		volume := byID[c.VolumeID]
		volume.Name = c.VolumeName
		volume.Clients = append(volume.Clients, clientLoad{formatClient(c), c.Protocol, work})
		volume.add(work)
		byID[c.VolumeID] = volume
	}
	loads := slices.AppendSeq([]volumeLoad{}, maps.Values(byID))
	slices.SortFunc(loads, func(a, b volumeLoad) int { return cmp.Or(b.compare(a.load), cmp.Compare(a.Name, b.Name)) })
	for _, volume := range loads {
		slices.SortStableFunc(volume.Clients, func(a, b clientLoad) int { return b.compare(a.load) })
	}
	return loads
}

func (l *load) add(other load) {
	l.ReadBytes += other.ReadBytes
	l.WrittenBytes += other.WrittenBytes
	l.Operations += other.Operations
	l.Errors += other.Errors
	l.BusyNanos += other.BusyNanos
}

func (l *load) compare(other load) int {
	return cmp.Or(cmp.Compare(l.ReadBytes+l.WrittenBytes, other.ReadBytes+other.WrittenBytes),
		cmp.Compare(l.Operations, other.Operations))
}

// row puts the name last, where a long one pushes no figure off the screen.
func (l *load) row(name string) []string {
	latency := ""
	if l.Operations > 0 {
		latency = fmt.Sprintf("%.2f ms", l.BusyNanos/l.Operations/float64(time.Millisecond))
	}
	return []string{api.FormatSize(int64(l.ReadBytes)), api.FormatSize(int64(l.WrittenBytes)),
		fmt.Sprintf("%.0f", l.Operations), latency, fmt.Sprintf("%.3g", l.Errors), name}
}

func (p *printer) describeLoads(loads []volumeLoad, now time.Time) {
	var total load
	// The padded headings keep the columns still from one reading to the next.
	rows := [][]string{{"READ/S    ", "WRITTEN/S ", "OPS/S  ", "LATENCY  ", "ERRORS/S", "VOLUME AND CLIENTS"}}
	for _, volume := range loads {
		total.add(volume.load)
		rows = append(rows, volume.row(volume.Name))
		for _, c := range volume.Clients {
			rows = append(rows, c.row("  "+string(c.Protocol)+" "+c.Client))
		}
	}
	p.linef("%s  volumes in use: %d  read: %s/s  written: %s/s", now.Format(time.TimeOnly), len(loads),
		api.FormatSize(int64(total.ReadBytes)), api.FormatSize(int64(total.WrittenBytes)))
	p.linef("")
	p.columns(rows)
}

// fitScreen cuts the result to the terminal's size, and adds the escape codes that overwrite the previous one.
func (p *printer) fitScreen() {
	const plainWidth, plainHeight = 80, 24
	width, height, _ := term.GetSize(int(os.Stdout.Fd())) // Zero if unknown.
	width, height = cmp.Or(width, plainWidth), cmp.Or(height, plainHeight)
	lines := strings.Split(strings.TrimSuffix(p.result.String(), "\n"), "\n")
	p.result.Reset()
	p.result.WriteString(cursorHome)
	for _, line := range lines[:min(len(lines), height-1)] {
		fmt.Fprintf(&p.result, "%.*s%s\n", width-1, line, eraseLine)
	}
	p.result.WriteString(eraseBelow)
}

package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"stowage.dev/stowage/api"
)

// outputFormat is the value of -o.
type outputFormat string

const (
	formatTable outputFormat = "table"
	formatJSON  outputFormat = "json"
)

func (f *outputFormat) addFlag(command *cobra.Command) {
	*f = formatTable
	command.Flags().VarP(f, "output", "o", "table or json")
	suggest(command, "output", string(formatTable), string(formatJSON))
}

func (f *outputFormat) Set(text string) error {
	if *f = outputFormat(strings.ToLower(text)); *f != formatTable && *f != formatJSON {
		return errors.New("use table or json")
	}
	return nil
}

func (f *outputFormat) String() string { return string(*f) }
func (*outputFormat) Type() string     { return "format" }

// printer writes a command's result to standard output, and other messages to standard error. Labels,
// initiator names and paths are untrusted text, so everything that it prints passes through [safe].
type printer struct {
	annotations    map[string]string // The command's.
	format         outputFormat
	stdout, stderr io.Writer
	result         bytes.Buffer // Buffered, so that only one write has an error to check.
}

func newPrinter(command *cobra.Command, format outputFormat) *printer {
	if command.Annotations == nil {
		command.Annotations = map[string]string{}
	}
	return &printer{
		annotations: command.Annotations, format: format, stdout: command.OutOrStdout(), stderr: command.ErrOrStderr(),
	}
}

// show prints value as JSON, or calls asText to format it for people.
func show[T any](p *printer, value T, asText func()) error {
	if p.format == formatJSON {
		text, err := json.MarshalIndent(value, "", "  ")
		if err != nil {
			return err
		}
		p.result.WriteString(safeLines(string(text)) + "\n")
	} else {
		asText()
	}
	if p.annotations != nil {
		p.annotations[printedResult] = "yes"
	}
	_, err := p.result.WriteTo(p.stdout)
	return err
}

// showList prints items as a JSON array, or as a table. A heading's columns are separated by "|".
func showList[T any](p *printer, items []T, heading string, row func(T) []string) error {
	return show(p, items, func() { tabulate(p, items, heading, row) })
}

// showLine prints value as JSON, or else one sentence.
func showLine[T any](p *printer, value T, format string, args ...any) error {
	return show(p, value, func() { p.linef(format, args...) })
}

func tabulate[T any](p *printer, items []T, heading string, row func(T) []string) {
	rows := [][]string{strings.Split(heading, "|")}
	for _, item := range items {
		rows = append(rows, row(item))
	}
	p.columns(rows)
}

func (p *printer) columns(rows [][]string) {
	const gap = 2
	table := tabwriter.NewWriter(&p.result, 0, 0, gap, ' ', 0)
	for _, cells := range rows {
		for i, cell := range cells {
			cells[i] = cmp.Or(safe(cell), "-")
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	_ = table.Flush() // Writing to a buffer cannot fail.
}

// fields gathers the lines that describe one object.
type fields [][]string

// add appends a line for each value that is not empty. Only the first line shows the field's name.
func (f *fields) add(name string, values ...string) {
	for _, value := range values {
		if value != "" {
			*f = append(*f, []string{name, value})
			name = " "
		}
	}
}

func (p *printer) linef(format string, args ...any) {
	p.result.WriteString(safe(fmt.Sprintf(format, args...)) + "\n")
}

// notef prints a message that is not part of the result to standard error.
func (p *printer) notef(format string, args ...any) {
	fmt.Fprintln(p.stderr, safe(fmt.Sprintf(format, args...)))
}

// size reads a size with parse, and says what it comes to if its unit is a decimal one.
func (p *printer) size(typed string, parse func(string) (int64, error)) (int64, error) {
	sizeBytes, err := parse(typed)
	if note := api.DecimalSizeNote(typed); err == nil && note != "" {
		p.notef("%s", note)
	}
	return sizeBytes, err
}

// progress returns a function that draws a bar on a terminal, and one that erases it.
func (p *printer) progress(what string) (report func(api.Progress), erase func()) {
	if !isTerminal(p.stderr) {
		return nil, func() {}
	}
	const barWidth = 30
	bar := progressbar.NewOptions64(1, progressbar.OptionSetWriter(p.stderr), progressbar.OptionSetDescription(what),
		progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true), progressbar.OptionShowCount(),
		progressbar.OptionSetWidth(barWidth))
	// A bar that cannot be drawn is no reason to stop waiting.
	return func(now api.Progress) {
		if now.TotalBytes == 0 { // Not yet known.
			return
		}
		bar.ChangeMax64(max(now.TotalBytes, now.DoneBytes+1)) // Keep the bar from finishing early.
		_ = bar.Set64(now.DoneBytes)
	}, func() { _ = bar.Clear() }
}

func isTerminal[Stream any](stream Stream) bool {
	file, ok := any(stream).(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// safe replaces control and other non-printing characters with JSON escapes, so that a terminal cannot act on them.
func safe(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}

// safeLines is safe for text of several lines.
func safeLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = safe(line)
	}
	return strings.Join(lines, "\n")
}

func formatTime(t time.Time) string { return t.Local().Format(time.DateTime) }

func formatLabels(labels map[string]string) []string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, key+"="+labels[key])
	}
	return pairs
}

func formatState(state api.State, progress *api.Progress) string {
	if progress == nil || progress.TotalBytes == 0 {
		return string(state)
	}
	return fmt.Sprintf("%s %.0f%%", state, 100*min(1, float64(progress.DoneBytes)/float64(progress.TotalBytes)))
}

func either(condition bool, ifSo, ifNot string) string {
	if condition {
		return ifSo
	}
	return ifNot
}

func formatOptionalTime(t *time.Time) string {
	if t == nil {
		return ""
	}
	return formatTime(*t)
}

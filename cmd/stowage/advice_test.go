package main

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

// adviceIn matches a command line of ours, up to whatever ends it in prose, in a script or in a Go string.
var adviceIn = regexp.MustCompile("(?:^|[`\"]|[;&(] ?|^ +)stowage ([a-z][^`\"'|;&>#,()]*)")

// Remedies, hints and runbooks are read when something is broken, so each must name a command and flags that exist.
func TestEveryCommandThatWeAdviseExists(t *testing.T) {
	const root = "../.."
	commands, checked := newRoot(), 0
	commands.InitDefaultCompletionCmd()
	err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		switch filepath.Ext(path) {
		case ".go", ".md", ".html", ".yaml":
		default:
			return err
		}
		if strings.HasSuffix(path, "_test.go") {
			return err
		}
		text, err := os.ReadFile(path)
		for line := range strings.Lines(string(text)) {
			if !strings.Contains(line, "stowage ") { // This is much quicker than the expression.
				continue
			}
			for _, match := range adviceIn.FindAllStringSubmatch(line, -1) {
				checked++
				if err := checkAdvice(commands, strings.Fields(match[1])); err != nil {
					t.Errorf("%s: %q: %v", path, strings.TrimSpace(match[1]), err)
				}
			}
		}
		return err
	})
	if err != nil || checked < 100 {
		t.Errorf("checked %d commands: %v", checked, err)
	}
}

func checkAdvice(root *cobra.Command, words []string) error {
	command, rest, err := root.Find(words)
	if err != nil {
		return err
	}
	// Skip flags, and the % of a format string.
	if command.HasSubCommands() && len(rest) > 0 && !strings.ContainsAny(rest[0][:1], "-%") {
		return unknownCommand(command, rest[0])
	}
	command.InitDefaultHelpFlag()
	for _, word := range rest {
		name, _, _ := strings.Cut(strings.TrimRight(word, ".:"), "=")
		if name, isFlag := strings.CutPrefix(name, "--"); isFlag && command.Flag(name) == nil {
			return fmt.Errorf("there is no flag --%s", name)
		}
	}
	return nil
}

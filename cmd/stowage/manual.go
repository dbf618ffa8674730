package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
	"github.com/spf13/pflag"

	"stowage.dev/stowage/server"
)

func newManual() *cobra.Command {
	var manDir string
	command := &cobra.Command{
		Use: "manual", Short: "Print the reference of commands and settings, or write man pages", Hidden: true,
		Args:    argsFromUse,
		Example: "  stowage manual > docs/reference.md\n  stowage manual --man dist/man1",
		RunE: func(command *cobra.Command, _ []string) error {
			if manDir == "" {
				_, err := fmt.Fprint(command.OutOrStdout(), reference(newRoot()))
				return err
			}
			if err := os.MkdirAll(manDir, 0o755); err != nil {
				return err
			}
			err := doc.GenManTree(command.Root(),
				&doc.GenManHeader{Section: "1", Source: "Stowage " + version, Manual: "Stowage"}, manDir)
			if err != nil {
				return err
			}
			return addManSections(filepath.Join(manDir, "stowage.1"))
		},
	}
	command.Flags().StringVar(&manDir, "man", "", "write a man page for each command into this `directory`")
	return command
}

// backticks turns acute accents into backticks, which a raw string cannot contain.
var backticks = strings.NewReplacer("´", "`")

const referenceIntro = `# Commands and settings

This page is the output of ´stowage manual´; edit the commands' help, not the page.

A command prints its result on standard output, and all other messages on standard error.
´stowage completion bash´ (or ´zsh´, ´fish´) prints shell completion.

A size is written like ´10GiB´, ´10Gi´, ´1.5 TB´ or ´4096´, in any letter case. A unit with an i is a power
of 1024, and a unit without one is a power of 1000. A name has 1 to 63 lower-case letters, digits and inner hyphens.
That of a volume or a snapshot may have underscores too.
A volume's ID is accepted wherever its name is.

## Exit status

With ´-o json´, a command that fails before it has printed a result prints
´{"error": {"code": "not_found", "detail": "...", "exit_status": 3}}´ on standard output. The code is one of
[the API's](api.md), or ´unreachable´ if no appliance answered, or ´failed´.

| Status | Meaning |
|---|---|
`

const referenceSettings = `
## Settings of the server

A flag overrides its environment variable, which overrides the YAML file given with ´--config´. The file's keys are
the flags' names. If a key is unknown, the server reports its line number and does not start.
´stowage serve --config FILE --check´ checks a file without starting a server.
In a path, ´~´ and ´$NAME´ are expanded, and ´$$´ is a dollar sign. Give full paths in the file.

´´´yaml
api: ":8460"
advertise: nas.example.com
iscsi: off
trash-keep: 7d
´´´

`

const referenceClient = `
## Flags of every client command

On the appliance, commands read the server's URL and an admin token from ´client.json´ in the data directory, which
only the server's user can read. On other machines they need ´--server´ and a token, and also ´--ca´ unless the system
trusts the API's certificate.

`

// reference returns docs/reference.md.
func reference(root *cobra.Command) string {
	var page strings.Builder
	prose := func(text string) { page.WriteString(backticks.Replace(text)) }

	prose(referenceIntro)
	for status, meaning := range exitMeanings {
		fmt.Fprintf(&page, "| %d | %s |\n", status, meaning)
	}
	prose(referenceSettings)
	serve, _, _ := root.Find([]string{"serve"})
	flagTable(&page, listFlags(serve), true)
	prose(referenceClient)
	info, _, _ := root.Find([]string{"info"}) // It has these flags and no others.
	common := listFlags(info)
	flagTable(&page, common, true)

	page.WriteString("\n## Commands\n")
	for _, command := range leafCommands(root) {
		about := command.Long
		if about == "" {
			about = command.Short + "."
		}
		fmt.Fprintf(&page, "\n### %s %s\n\n%s\n\n```\n%s\n```\n", command.Parent().CommandPath(), command.Use, about,
			strings.TrimPrefix(strings.ReplaceAll(command.Example, "\n  ", "\n"), "  "))
		own := slices.DeleteFunc(listFlags(command), func(flag *pflag.Flag) bool {
			return slices.ContainsFunc(common, func(shared *pflag.Flag) bool { return shared.Usage == flag.Usage })
		})
		if command != serve && len(own) > 0 {
			page.WriteString("\n")
			flagTable(&page, own, false)
		}
	}
	return page.String()
}

// leafCommands lists the visible commands under parent that have no subcommands.
func leafCommands(parent *cobra.Command) []*cobra.Command {
	var found []*cobra.Command
	for _, command := range parent.Commands() {
		if command.HasSubCommands() {
			found = append(found, leafCommands(command)...)
		} else if !command.Hidden {
			found = append(found, command)
		}
	}
	return found
}

func listFlags(command *cobra.Command) []*pflag.Flag {
	var flags []*pflag.Flag
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		if !flag.Hidden {
			flags = append(flags, flag)
		}
	})
	return flags
}

func flagTable(page *strings.Builder, flags []*pflag.Flag, withVariables bool) {
	page.WriteString(either(withVariables,
		"| Flag | Variable | Meaning |\n|---|---|---|\n", "| Flag | Meaning |\n|---|---|\n"))
	for _, flag := range flags {
		value, meaning := pflag.UnquoteUsage(flag)
		if !slices.Contains([]string{"", "0", "0s", "false", "[]"}, flag.DefValue) {
			meaning += " (default: `" + flag.DefValue + "`)"
		}
		shorthand := either(flag.Shorthand != "", "-"+flag.Shorthand+", ", "")
		cells := []string{"`" + shorthand + strings.TrimSpace("--"+flag.Name+" "+value) + "`"}
		if withVariables {
			cells = append(cells, either(flag.Name == "output" ||
				flag.Name == "check", "", "`"+server.EnvName(flag.Name)+"`"))
		}
		fmt.Fprintf(page, "| %s |\n", strings.Join(append(cells, strings.ReplaceAll(meaning, "|", `\|`)), " | "))
	}
}

package main

import (
	"fmt"
	"os"
	"strings"

	"stowage.dev/stowage/server"
)

// manEntry is a term of a man page, and its description.
type manEntry struct{ term, text string }

var manEnvironment = []manEntry{
	{server.EnvName("server"), "The URL of the API that commands call. Default: that of the server on this machine."},
	{server.EnvName("token"), "The token that commands send."},
	{server.EnvName("ca"), "The PEM file, or PEM text, of the CA that signed the API's certificate."},
	{server.EnvName("data-dir"), "The data directory, for the server and for commands on its machine."},
	{"STOWAGE_SETTING", "Each setting of stowage-serve(1), in capitals and with underscores, such as " +
		server.EnvName("trash-keep") + ". A flag overrides it, and it overrides the config file."},
	{"XDG_DATA_HOME", "Holds the default data directory of a user other than root."},
}

var manFiles = []manEntry{
	{"/etc/stowage/stowage.yaml", "The settings of the packaged service. Check them with stowage serve --check."},
	{server.SystemDataDir, "The data directory of root's server: the inventory, the CA and the first pool."},
	{server.SystemDataDir + "/client.json", "The URL and the admin token that commands on the appliance use."},
	{server.SystemDataDir + "/ca.crt", "The certificate of the appliance's CA, for clients."},
	{"/usr/share/doc/stowage/", "The manual. Start with README.md."},
}

// addManSections adds the sections that cobra does not write to the page of the root command.
func addManSections(path string) error {
	page, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var text strings.Builder
	section := func(title string, entries []manEntry) {
		fmt.Fprintf(&text, ".SH %s\n", title)
		for _, entry := range entries {
			fmt.Fprintf(&text, ".TP\n\\fB%s\\fP\n%s\n", entry.term, strings.ReplaceAll(entry.text, "-", `\-`))
		}
	}
	var statuses []manEntry
	for status, meaning := range exitMeanings {
		statuses = append(statuses, manEntry{fmt.Sprint(status), meaning})
	}
	section("EXIT STATUS", statuses)
	section("ENVIRONMENT", manEnvironment)
	section("FILES", manFiles)
	const next = ".SH EXAMPLE"
	return os.WriteFile(path, []byte(strings.Replace(string(page), next, text.String()+next, 1)), 0o644)
}

package web

import (
	"regexp"
	"strings"
)

// The appliance's messages are written for the command line. This file words their advice for the pages.

// commandOnly marks a flag that no page has a control for, though one has for its command.
const commandOnly = ""

// controls names the page or the control that does what a command does.
var controls = map[string]string{
	"volume list": "the Volumes page", "volume list --deleted": "the Trash page",
	"volume create": "Create volume", "volume create --from": "Clone", "volume adopt": "Adopt on the Volumes page",
	"volume undelete": "Undelete on the Trash page", "volume promote": "Promote on the Replicas page",
	"volume deny":        "Deny beside its grant",
	"volume clear-fault": "Clear fault on the volume’s page",
	"snapshot list":      "the Snapshots page", "snapshot show": "the snapshot’s page",
	"snapshot release": "Release beside the snapshot",
	"pool list":        "the Pools page", "pool add": "Add pool", "pool set": "Edit on the Pools page",
	"pool set-default": "Edit on the Pools page", "recover": "Recover on the Pools page",
	"schedule list": "the Schedules page", "schedule set": "Edit on the schedule’s page",
	"backup list --refresh": commandOnly, "backup settings restore": "Restore settings on the Backup targets page",
	"events":      "the Events page",
	"backup list": "the Backups page", "backup verify": "Verify on the Backup targets page",
	"backup verify --repair": "Verify on the Backup targets page, with “Remove it” ticked",
	"backup target list":     "the Backup targets page", "backup target set": "Edit on the Backup targets page",
	"replication list": "the Replicas page", "replication create": "Replicate volumes",
	"replication delete": "Stop on the Replicas page", "peer list": "the Peers page", "peer add": "Add peer",
	"job list": "the Jobs page", "job show": "the Jobs page", "job cancel": "Cancel on the Jobs page",
	"group list": "the Groups page", "user list": "the Users page", "user create": "Create user",
	"user set": "Edit on the Users page", "notify list": "the Notifications page", "token list": "the Tokens page",
}

// flagAdvice replaces advice that names a flag which a form has a field for, and the remedies in warnings of pools.
var flagAdvice = strings.NewReplacer(
	", and with --deleted the trash", "",
	"confirm with --widen", "tick “Widen access”",
	" with --as", "", " with --pool", "",
	" with --password-file", " in the password field",
	" with --env-file", " under Credentials",
	" with --appliance", " under Appliance",
	" with --group", " under Group",
	"leave out --keep-id", "do not restore the ID",
	"added with --read-only", "added as read-only",
	"With --force", "With Force ticked,", "with --force", "with Force ticked",
	"give --size", "give a size", "larger --size", "larger size",
	"lower --inodes", "lower inode limit", "or --inodes", "or inode limit",
	": stowage pool add NAME DIRECTORY && stowage pool set-default NAME", ", and make it the default",
	": stowage pool drain POOL --to OTHER_POOL", ", with Drain on the Pools page",
)

var (
	suggestedCommand = regexp.MustCompile("(run )?`stowage ([^`]+)`")
	// systemCall matches the name of the call that Go puts before the path in a file's error.
	systemCall = regexp.MustCompile(`(^|: )(?:lstat|stat|statfs|open|openat|mkdir|readlink) (/)`)
)

// controlFor returns the control for a command line without its "stowage", or "" if only the command does that.
func controlFor(command string) string {
	words := strings.Fields(command)
	for n := min(len(words), 3); n > 0; n-- {
		name := strings.Join(words[:n], " ")
		for _, word := range words[n:] {
			if control, listed := controls[name+" "+word]; listed {
				return control
			}
		}
		if control := controls[name]; control != "" {
			return control
		}
	}
	return ""
}

// forPage rewords a message for someone who is looking at a page. Advice that only a command can follow is kept.
func forPage(message string) string {
	message = suggestedCommand.ReplaceAllStringFunc(message, func(advice string) string {
		match := suggestedCommand.FindStringSubmatch(advice)
		control := controlFor(match[2])
		switch {
		case control == "":
			return advice
		case match[1] != "":
			return "use " + control
		}
		return control
	})
	return systemCall.ReplaceAllString(flagAdvice.Replace(message), "$1$2")
}

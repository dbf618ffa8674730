package initiator

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/csi/host"
)

// databases lists the directories in which builds of open-iscsi store their node records.
var databases = []string{
	"/etc/iscsi/nodes", "/var/lib/iscsi/nodes", "/usr/local/etc/iscsi/nodes", "/usr/local/var/lib/iscsi/nodes",
}

// replacementTimeout is how many seconds I/O waits for a session to recover.
const replacementTimeout = "86400"

// overrides replaces the host's defaults in a node record. A key that the host's open-iscsi does not know is left
// out.
var overrides = map[string]string{
	// The kubelet stages volumes again after a boot. An automatic login could happen after the grant is gone.
	"node.startup":         "manual",
	"node.conn[0].startup": "manual",
	// During an outage, I/O waits for a day and the login is retried without limit. A failed write would make the
	// filesystem read-only.
	"node.session.timeo.replacement_timeout": replacementTimeout,
	"node.session.reopen_max":                "0",
	"node.session.initial_login_retry_max":   "2",
	"node.session.nr_sessions":               "1",
	"node.session.scan":                      "auto",
}

const authPrefix = "node.session.auth."

// Name returns the host's initiator name, or "" if the host has none or this user cannot read it.
func (i *Initiator) Name() (name string, err error) {
	err = i.iscsid().Do(func() error {
		text, err := os.ReadFile("/etc/iscsi/initiatorname.iscsi")
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
			return nil
		}
		name = parseName(string(text))
		return err
	})
	return name, err
}

// parseName parses the file as iscsid does: the last name wins, and a name ends at a space.
func parseName(text string) (name string) {
	for line := range strings.Lines(text) {
		if value, ok := strings.CutPrefix(strings.TrimSpace(line), "InitiatorName="); ok {
			if words := strings.Fields(value); len(words) > 0 {
				name = words[0]
			}
		}
	}
	return name
}

// records returns the files of a target's node records. It must run in iscsid's namespace.
func records(target string) []string {
	var files []string
	for _, database := range databases {
		_ = filepath.WalkDir(filepath.Join(database, target), func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				files = append(files, path)
			}
			return nil
		})
	}
	return files
}

// makeRecordDirectory creates the directory for a target's node records. It must run in iscsid's namespace.
//
// Older versions of iscsiadm create it with mode 0600, and then need CAP_DAC_OVERRIDE to enter it. SELinux denies
// that capability to an iscsiadm that a container has started.
func makeRecordDirectory(target string) error {
	for _, database := range databases {
		// Only one of the databases is in use, and another may be missing or read-only.
		err := os.Mkdir(filepath.Join(database, target), 0o700)
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrExist) &&
			!errors.Is(err, unix.EROFS) {
			return err
		}
	}
	return nil
}

// isDriverRecord reports whether the driver wrote a node record, and not an administrator who logged in to a volume
// by hand. iscsiadm keeps no custom fields, so the driver recognises its records by its overrides.
func isDriverRecord(file string) bool {
	text, _ := os.ReadFile(file)
	matched := false
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(line, "=")
		if want, overridden := overrides[strings.TrimSpace(key)]; overridden {
			if matched = strings.TrimSpace(value) == want; !matched {
				return false
			}
		}
	}
	return matched
}

// configure edits the node record that iscsiadm has just created. It writes the file directly, because iscsiadm
// accepts secrets only as arguments, which every user of the host can read.
func configure(namespace host.Namespace, target Target) error {
	return namespace.Do(func() error {
		files := records(target.name())
		if len(files) == 0 {
			return fmt.Errorf("iscsiadm keeps its node records in none of %s", strings.Join(databases, ", "))
		}
		for _, file := range files {
			text, err := os.ReadFile(file)
			if err != nil {
				return err
			}
			edited, err := edit(string(text), target.CHAP)
			if err != nil {
				return err
			}
			if err := os.Chmod(file, 0o600); err != nil {
				return err
			}
			if err := os.WriteFile(file, []byte(edited), 0o600); err != nil {
				return err
			}
		}
		return nil
	})
}

// edit returns a node record with the overrides, and with chap in place of the host's credentials.
func edit(record string, chap *api.CHAP) (string, error) {
	auth := map[string]string{"authmethod": "None"}
	if chap != nil {
		auth = map[string]string{
			"authmethod": "CHAP", "username": chap.User, "password": chap.Secret,
			"username_in": chap.TargetUser, "password_in": chap.TargetSecret,
		}
	}
	var edited strings.Builder
	for line := range strings.Lines(record) {
		key, _, _ := strings.Cut(line, "=")
		key = strings.TrimSpace(key)
		switch {
		case overrides[key] != "":
			fmt.Fprintf(&edited, "%s = %s\n", key, overrides[key])
		case !strings.HasPrefix(key, authPrefix) || key == authPrefix+"chap_algs":
			edited.WriteString(line)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(auth)) {
		if auth[key] == "" || strings.ContainsFunc(auth[key], unicode.IsControl) {
			return "", fmt.Errorf("the CHAP %s from the appliance is empty or contains a control character", key)
		}
		fmt.Fprintf(&edited, "%s%s = %s\n", authPrefix, key, auth[key])
	}
	return edited.String(), nil
}

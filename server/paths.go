package server

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strings"
)

// ExpandPath replaces a leading ~ or ~USER, and each $NAME or ${NAME}, as a shell would. A config file, a unit's
// environment and --flag=~/path reach Stowage without a shell. $$ stands for a dollar sign.
//
// A path that exists exactly as it is written is never expanded, since it may hold somebody's volumes.
func ExpandPath(text string) (string, error) {
	if !strings.HasPrefix(text, "~") && !strings.Contains(text, "$") {
		return text, nil
	}
	if _, err := os.Lstat(text); err == nil {
		if text[0] != '~' && text[0] != '$' {
			return text, nil
		}
		literal, _ := filepath.Abs(text)
		return "", fmt.Errorf("%q exists under that very name; write that full path to use it, "+
			"or move it away to have the name expanded", literal)
	}
	var home string
	if rest, inHome := strings.CutPrefix(text, "~"); inHome {
		name, _, _ := strings.Cut(rest, "/")
		if home, text = homeOf(name), rest[len(name):]; home == "" {
			return "", fmt.Errorf("the home directory ~%s is unknown; write the full path", name)
		}
	}
	var errs []error
	expanded := os.Expand(text, func(name string) string {
		value := os.Getenv(name)
		switch name {
		case "$":
			return "$"
		case "HOME":
			value = homeOf("")
		}
		if value == "" {
			errs = append(errs, fmt.Errorf("$%s is not set; write the full path, or $$ for a dollar sign", name))
		}
		return value
	})
	return home + expanded, errors.Join(errs...)
}

// homeOf returns the home directory of a user, or of this process for "". It returns "" if there is none.
func homeOf(name string) string {
	if name != "" {
		if account, err := user.Lookup(name); err == nil {
			return account.HomeDir
		}
		return ""
	}
	if account, err := user.Current(); err == nil { // systemd gives a system service no $HOME.
		return cmp.Or(os.Getenv("HOME"), account.HomeDir)
	}
	return os.Getenv("HOME")
}

// pathFlag is a setting that names a file or directory, perhaps after a scheme such as "unix://".
type pathFlag struct {
	value  *string
	scheme string
}

func (p pathFlag) Set(text string) error {
	rest := strings.TrimPrefix(text, p.scheme)
	expanded, err := ExpandPath(rest)
	*p.value = text[:len(text)-len(rest)] + expanded
	return err
}

func (p pathFlag) String() string { return *p.value }
func (pathFlag) Type() string     { return "string" }

// checkUnambiguous refuses a relative path in a config file that does not lie in the working directory. The
// path could be meant from either place, and the wrong guess would start an empty appliance.
func (p pathFlag) checkUnambiguous(configFile string) error {
	if *p.value == "" || p.scheme != "" || filepath.IsAbs(*p.value) {
		return nil
	}
	fromWorkingDir, _ := filepath.Abs(*p.value)
	fromFile, _ := filepath.Abs(filepath.Join(filepath.Dir(configFile), *p.value))
	if fromWorkingDir != fromFile {
		return fmt.Errorf("%.80q could mean %s or %s; write the full path", *p.value, fromWorkingDir, fromFile)
	}
	return nil
}

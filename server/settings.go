package server

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"stowage.dev/stowage/server/yamlerror"
)

const (
	configFlag     = "config"
	maxConfigBytes = 64 << 10
)

// EnvName returns the environment variable that stands for a flag.
func EnvName(flag string) string {
	return "STOWAGE_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// Resolve fills in each flag of [Config.AddFlags] that the command line did not set, from its environment variable or
// else from the config file.
func (c *Config) Resolve(flags *pflag.FlagSet, getenv func(string) string) error {
	var errs []error
	flags.VisitAll(func(flag *pflag.Flag) {
		name := EnvName(flag.Name)
		if text := strings.TrimSpace(getenv(name)); text != "" && !flag.Changed {
			if err := set(flag, text); err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", name, err))
			}
		}
	})
	if len(errs) > 0 || c.File == "" {
		return errors.Join(errs...)
	}
	settings, err := readSettings(c.File)
	if err == nil {
		err = apply(c.File, settings, flags)
	}
	if err != nil {
		return fmt.Errorf("config file %s: %w", c.File, err)
	}
	return nil
}

func set(flag *pflag.Flag, text string) error {
	value := text
	if flag.Value.Type() == "bool" {
		switch strings.ToLower(text) {
		case "true", "yes", "on", "1":
			value = "true"
		case "false", "no", "off", "0":
			value = "false"
		default:
			return fmt.Errorf("%.80q is not valid: use true or false", text)
		}
	}
	if err := flag.Value.Set(value); err != nil {
		return fmt.Errorf("%.80q is not valid: %w", text, err)
	}
	flag.Changed = true
	return nil
}

// readSettings returns the file's keys and values, alternating.
func readSettings(path string) ([]*yaml.Node, error) {
	file, err := os.Open(filepath.Clean(path))
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxConfigBytes+1))
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	if len(text) > maxConfigBytes {
		return nil, fmt.Errorf("it is over %d KiB, so it cannot be Stowage's", maxConfigBytes>>10)
	}
	var settings []*yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return settings, nil
		} else if err != nil {
			return nil, yamlerror.Explain(err)
		}
		switch root := document.Content[0]; {
		case root.Kind == yaml.MappingNode:
			settings = append(settings, root.Content...)
		case root.Tag != "!!null":
			return nil, fmt.Errorf("line %d: write one `key: value` on each line", root.Line)
		}
	}
}

func apply(file string, settings []*yaml.Node, flags *pflag.FlagSet) error {
	var known []string
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Name != configFlag {
			known = append(known, flag.Name)
		}
	})
	lines := map[string]int{}
	for pair := range slices.Chunk(settings, 2) {
		key, value := pair[0], pair[1]
		if value.Kind == yaml.AliasNode {
			value = value.Alias
		}
		name := strings.ReplaceAll(strings.ToLower(key.Value), "_", "-")
		switch {
		case !slices.Contains(known, name):
			return fmt.Errorf("line %d: unknown key %.80q; the keys are %s", key.Line, key.Value,
				strings.Join(known, ", "))
		case lines[name] != 0:
			return fmt.Errorf("line %d: %s was set on line %d already; keep one", key.Line, name, lines[name])
		case value.Kind != yaml.ScalarNode || value.Tag == "!!null":
			return fmt.Errorf("line %d: %s takes one plain value; give it one, or remove the line", key.Line, name)
		}
		lines[name] = key.Line
		if flag := flags.Lookup(name); !flag.Changed {
			err := set(flag, strings.TrimSpace(value.Value))
			if path, isPath := flag.Value.(pathFlag); isPath && err == nil {
				err = path.checkUnambiguous(file)
			}
			if err != nil {
				return fmt.Errorf("line %d: %s: %w", key.Line, name, err)
			}
		}
	}
	return nil
}

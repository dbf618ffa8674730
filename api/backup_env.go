package api

import (
	"strings"
	"unicode/utf8"
)

// ParseEnv reads the variables of a backup target from lines of NAME=VALUE, as a shell, systemd or Docker takes them.
// A value may be in quotes, and nothing in it is expanded. An error gives only the line's number, because its text may
// contain a secret.
func ParseEnv(text string) (map[string]string, error) {
	if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return nil, Errorf(CodeInvalid, "the variables are not UTF-8 text; save the file as UTF-8").At("env")
	}
	env := map[string]string{}
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(text, "\uFEFF"))
	for i, line := range strings.Split(text, "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		name, value, ok := strings.Cut(strings.TrimPrefix(line, "export "), "=")
		name, value = strings.TrimSpace(name), strings.TrimSpace(value)
		if value != "" && (value[0] == '"' || value[0] == '\'') {
			var closed bool
			var rest string
			value, rest, closed = strings.Cut(value[1:], value[:1])
			rest = strings.TrimSpace(rest)
			ok = closed && (rest == "" || rest[0] == '#')
		} else if strings.Contains(value, " #") || strings.Contains(value, "\t#") { // A shell and Docker disagree.
			return nil, Errorf(CodeInvalid, "line %d of the variables may end in a comment; remove that, or put the "+
				"value in quotes", i+1).At("env")
		}
		if !ok || name == "" {
			return nil, Errorf(CodeInvalid, "line %d of the variables is not NAME=VALUE or NAME=\"VALUE\"",
				i+1).At("env")
		}
		if earlier, repeated := env[name]; repeated && earlier != value {
			return nil, Errorf(CodeInvalid, "line %d gives a variable a second, different value; keep only one",
				i+1).At("env")
		}
		env[name] = value
	}
	return env, nil
}

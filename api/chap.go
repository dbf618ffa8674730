package api

import (
	"cmp"
	"strings"
)

// The limits of a chosen CHAP name or secret. RFC 7143, 9.2.1, asks for secrets of at least 96 bits.
const (
	MinCHAPSecretBytes = 12
	MaxCHAPBytes       = 255
)

// ChosenCHAP holds CHAP credentials that a user has chosen, for an initiator that has one set for all of its targets.
// A field that is left out keeps its value, or is generated.
type ChosenCHAP struct {
	User         string `json:"user,omitempty"`
	Secret       string `json:"secret,omitempty" doc:"12 to 255 printable ASCII characters. Windows allows 16."`
	TargetUser   string `json:"target_user,omitempty" doc:"The target's name for mutual CHAP."`
	TargetSecret string `json:"target_secret,omitempty" doc:"It must differ from secret."`
}

// Over returns current with the chosen fields replaced. The error is an [*Error], and never quotes a secret.
func (c ChosenCHAP) Over(current CHAP) (CHAP, error) {
	for _, field := range []struct {
		name, value string
		minBytes    int
	}{
		{"user name", c.User, 1}, {"secret", c.Secret, MinCHAPSecretBytes},
		{"target name", c.TargetUser, 1}, {"target secret", c.TargetSecret, MinCHAPSecretBytes},
	} {
		switch {
		case field.value == "":
		case strings.ContainsFunc(field.value, func(r rune) bool { return r <= ' ' || r > '~' }):
			return current, invalid("chosen_chap", "the CHAP %s holds a space or a character that initiators read "+
				"differently; use only ASCII letters, digits and punctuation", field.name)
		case len(field.value) < field.minBytes || len(field.value) > MaxCHAPBytes:
			return current, invalid("chosen_chap", "the CHAP %s has %d characters; give %d to %d",
				field.name, len(field.value), field.minBytes, MaxCHAPBytes)
		}
	}
	next := CHAP{
		User: cmp.Or(c.User, current.User), Secret: cmp.Or(c.Secret, current.Secret),
		TargetUser:   cmp.Or(c.TargetUser, current.TargetUser),
		TargetSecret: cmp.Or(c.TargetSecret, current.TargetSecret),
	}
	if next.Secret != "" && next.Secret == next.TargetSecret {
		return current, invalid("chosen_chap",
			"the initiator and the target cannot have the same CHAP secret; choose two different ones")
	}
	return next, nil
}

// ParseCHAPSecrets reads the text of a file that holds the initiator's secret on one line and, for mutual CHAP, the
// target's on the next. The error is an [*Error].
func ParseCHAPSecrets(text string) (ChosenCHAP, error) {
	var lines []string
	for line := range strings.Lines(strings.TrimPrefix(text, "\uFEFF")) {
		if line = strings.TrimSpace(line); line != "" {
			lines = append(lines, line)
		}
	}
	if len(lines) == 0 || len(lines) > 2 {
		return ChosenCHAP{}, invalid("chosen_chap", "there are %d lines of CHAP secrets; give the initiator's secret "+
			"on one line and, for mutual CHAP, the target's on a second", len(lines))
	}
	chosen := ChosenCHAP{Secret: lines[0]}
	if len(lines) == 2 {
		chosen.TargetSecret = lines[1]
	}
	_, err := chosen.Over(CHAP{})
	return chosen, err
}

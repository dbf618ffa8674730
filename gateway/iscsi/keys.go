package iscsi

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const (
	// maxTextBytes limits the text of one request, summed over all of its PDUs.
	maxTextBytes = 64 << 10
	maxKeys      = 256
	maxKeyBytes  = 63
)

// The reserved values of RFC 7143, 6.2.
const (
	valueNone          = "None"
	valueReject        = "Reject"
	valueNotUnderstood = "NotUnderstood"
)

type pair struct{ key, value string }

// keys is the text of a login or text request, in the order in which it was sent.
type keys []pair

var errTextTooLong = fmt.Errorf("its text is longer than %d bytes", maxTextBytes)

func parseKeys(text []byte) (keys, error) {
	var parsed keys
	if len(text) > 0 && text[len(text)-1] != 0 {
		return nil, errors.New("its text does not end with a zero byte")
	}
	for item := range strings.SplitSeq(string(text), "\x00") {
		if item == "" {
			continue
		}
		key, value, found := strings.Cut(item, "=")
		if !found || key == "" || len(key) > maxKeyBytes {
			return nil, fmt.Errorf("%.70q is not a key and a value", item)
		}
		if _, again := parsed.get(key); again {
			return nil, fmt.Errorf("it has the key %q twice", key)
		}
		if len(parsed) == maxKeys {
			return nil, fmt.Errorf("it has more than %d keys", maxKeys)
		}
		parsed = append(parsed, pair{key, value})
	}
	return parsed, nil
}

func (k keys) get(key string) (value string, found bool) {
	if i := slices.IndexFunc(k, func(p pair) bool { return p.key == key }); i >= 0 {
		return k[i].value, true
	}
	return "", false
}

// answer is the text of a response.
type answer []byte

func (a *answer) add(key, value string) { *a = fmt.Appendf(*a, "%s=%s\x00", key, value) }

// parseNumber parses a decimal or hexadecimal constant, and reports whether it is valid and between low and high.
func parseNumber(value string, low, high int) (int, bool) {
	base := 10
	if digits, hexadecimal := strings.CutPrefix(strings.ToLower(value), "0x"); hexadecimal {
		value, base = digits, 16
	}
	number, err := strconv.ParseUint(value, base, 31)
	return int(number), err == nil && int(number) >= low && int(number) <= high
}

// choose returns the first value of a list that is supported, or Reject.
func choose(list string, supported ...string) string {
	for value := range strings.SplitSeq(list, ",") {
		if slices.Contains(supported, value) {
			return value
		}
	}
	return valueReject
}

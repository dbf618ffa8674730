package api

import (
	"strings"
	"testing"
)

func TestEverySpellingOfAClientParsesToTheSameValue(t *testing.T) {
	for canonical, spellings := range map[string][]string{
		"192.0.2.11":         {"192.0.2.11/32", "::FFFF:192.0.2.11", "\uFEFF192.0.2.11\r\n"},
		"192.0.2.0/24":       {"::ffff:192.0.2.0/120"},
		"2001:db8::1":        {"[2001:DB8:0::1]", "2001:db8::1/128", "2001:db8::1%eth0"},
		"iqn.2026-12.test:a": {"InitiatorName=iqn.2026-12.Test:A"},
		"node:worker-1":      {"NODE:Worker-1"},
	} {
		want, _ := ParseWho("who", canonical)
		for _, spelling := range spellings {
			if got, err := ParseWho("who", spelling); err != nil || got != want || got.String() != canonical {
				t.Errorf("ParseWho(%q) = %v, %v; want %s", spelling, got, err, canonical)
			}
		}
	}
	for _, bad := range []string{"", "nas.example.com", "192.0.2.11/24", "0.0.0.0", "iqn.x", "node:"} {
		if got, err := ParseWho("who", bad); CodeOf(err) != CodeInvalid {
			t.Errorf("ParseWho(%q) = %v, %v; want an error", bad, got, err)
		}
	}
}

func TestResizeRules(t *testing.T) {
	const mib = 1 << 20
	for _, c := range []struct {
		kind        VolumeType
		asked, want int64
		refusal     string
	}{
		{TypeBlock, 9*mib + 1, 9*mib + BlockBytes, ""},
		{TypeBlock, 8*mib - 1, 8 * mib, ""}, // It rounds up to the present size, so it is no shrink.
		{TypeBlock, 7 * mib, 0, "cut off its data"},
		{TypeFile, 9*mib + 1, 9*mib + 1, ""},
		{TypeFile, 4 * mib, 4 * mib, ""},
		{TypeFile, 3 * mib, 0, "holds 4 MiB"},
		{TypeFile, mib - 1, 0, "from 1 MiB"},
		{TypeBlock, 1<<63 - 1, 0, "to 1 PiB"},
	} {
		got, err := CleanVolumeSize(c.kind, c.asked)
		if err == nil {
			err = Volume{Type: c.kind, SizeBytes: 8 * mib, UsedBytes: 4 * mib}.CheckResize(got)
		}
		if (err == nil) != (c.refusal == "") || (err == nil && got != c.want) ||
			(err != nil && !strings.Contains(err.Error(), c.refusal)) {
			t.Errorf("%+v gave %d, %v", c, got, err)
		}
	}
}

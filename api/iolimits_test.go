package api

import (
	"testing"

	"stowage.dev/stowage/test/require"
)

func TestParseBandwidth(t *testing.T) {
	for text, want := range map[string]int64{
		"100MiB": 100 << 20, " 100 mib/S ": 100 << 20, "100Mi": 100 << 20, "1MB/s": 1e6, "0": 0, "None": 0,
	} {
		got, err := ParseBandwidth(text)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	for _, text := range []string{"", "100", "-5MiB", "100Mbps", "1Gbit/s", "2TiB"} {
		_, err := ParseBandwidth(text)
		require.Error(t, err, "100MiB", "0 for no limit")
	}
}

func FuzzParseIOLimits(f *testing.F) {
	f.Add("5000")
	f.Add("1.5 GiB/s")
	f.Fuzz(func(t *testing.T, text string) {
		if iops, err := ParseIOPS(text); err == nil && iops != 0 && iops < MinIOPS {
			t.Errorf("%q gave %d IOPS", text, iops)
		}
		if bytes, err := ParseBandwidth(text); err == nil {
			again, err := ParseBandwidth(FormatExactSize(bytes))
			require.NoError(t, err)
			require.Equal(t, bytes, again)
		}
	})
}

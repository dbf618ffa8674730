package api

import (
	"math"
	"strings"
	"testing"
)

func TestParseSizeReadsWhatPeopleAndKubernetesWrite(t *testing.T) {
	for want, forms := range map[int64][]string{
		10 << 30: {
			"10GiB", "10Gi", "10 GiB", "10gib", "10GIB", " 10\u00a0GiB\r\n", "+10Gi", "010Gi", "10.Gi",
			"10737418240", "10240Mi",
		},
		10e9:          {"10G", "10GB", "10 gb", "10g", "1e10", "1E10", "10000M"},
		500e6:         {"500M", "500m", "500 MB", ".5G"},
		3 << 39:       {"1.5Ti", "1.5 TiB"},
		1288490189:    {"1.2Gi"},
		4096:          {"4096", "4096B", "4096 bytes", "4Ki"},
		1e18:          {"1E", "1EB"},
		math.MaxInt64: {"9223372036854775807"},
	} {
		for _, form := range forms {
			if got, err := ParseSize(form); got != want || err != nil {
				t.Errorf("ParseSize(%q) = %d, %v; want %d", form, got, err, want)
			}
		}
	}
}

func TestParseSizeSaysWhyItRefuses(t *testing.T) {
	for reason, forms := range map[string][]string{
		"not above zero": {"0", "0GiB", "-1", "-0.5", "-10Gi"},
		"not a size": {
			"", "GiB", "ten", "10 gallons", "1.2.3", "0x10", "1/2", "NaN", "1 000", "10iB", "1e999999999",
		},
		"too large":   {"8Ei", "9223372036854775808", "1e99", "99999999999999999999TiB"},
		"comma":       {"1,5GiB", "1,500 MB"},
		"thousandths": {"1288490188800m"},
		"too long":    {strings.Repeat("9", 400)},
	} {
		for _, form := range forms {
			if got, err := ParseSize(form); CodeOf(err) != CodeInvalid ||
				!strings.Contains(err.Error(), reason) {
				t.Errorf("ParseSize(%q) = %d, %v; want an error that says %q", form, got, err, reason)
			}
		}
	}
}

func TestFormatSize(t *testing.T) {
	for bytes, want := range map[int64]string{
		0: "0 B", 1023: "1023 B", 1024: "1 KiB", 1<<20 - 1: "1 MiB", 3435973837: "3.2 GiB", 10 << 30: "10 GiB",
		-1536: "-1.5 KiB", math.MaxInt64: "8 EiB",
	} {
		if got := FormatSize(bytes); got != want {
			t.Errorf("FormatSize(%d) = %q, want %q", bytes, got, want)
		}
	}
}

func FuzzParseSize(f *testing.F) {
	for _, seed := range []string{"10GiB", "1.5 tb", "2e9", "-0", "1e-99Ei"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		size, err := ParseSize(text)
		if err != nil || size > 7<<60 {
			return
		}
		again, err := ParseSize(FormatSize(size))
		if err != nil || math.Abs(float64(again-size)) > float64(size)/20 {
			t.Errorf("%q is %d, which prints as %q, which is %d, %v", text, size, FormatSize(size), again, err)
		}
	})
}

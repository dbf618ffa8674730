package peers

import (
	"io"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"stowage.dev/stowage/test/require"
)

func TestPlainHTTPIsOnlyForLoopback(t *testing.T) {
	for typed, want := range map[string]string{
		" HTTPS://b.example:8460/\r\n": "https://b.example:8460",
		"http://127.0.0.1:8460":        "http://127.0.0.1:8460",
		"http://[::1]:8460":            "http://[::1]:8460",
		"http://192.0.2.7:8460":        "",
		"http://b.example":             "",
		"https://user:secret@b":        "",
		"b.example:8460":               "",
	} {
		got, err := cleanURL(typed)
		require.True(t, got == want && (err == nil) == (want != ""), "%q gave %q, %v", typed, got, err)
	}
}

func TestAllTransfersShareTheBandwidthLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const mebibyte = 1 << 20
		p, began := &Peer{limiter: rate.NewLimiter(limitOf(mebibyte), burstBytes)}, time.Now()
		done := make(chan error)
		for range 2 {
			go func() {
				_, err := io.Copy(io.Discard, p.Paced(t.Context(), make([]byte, 2*mebibyte)))
				done <- err
			}()
		}
		require.NoError(t, <-done)
		require.NoError(t, <-done)
		require.Equal(t, 4*time.Second, time.Since(began).Round(time.Second/4))
	})
}
